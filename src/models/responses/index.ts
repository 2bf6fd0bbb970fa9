import { type Api, providerModel } from "../http/provider-model.ts";
import type { Model } from "../model.ts";
import { ResponsesReader } from "./reader.ts";
import { type ResponsesOptions, responsesBody } from "./request.ts";

export type { ResponsesOptions };

const RESPONSES: Api<ResponsesOptions> = {
  path: "/responses",
  body: responsesBody,
  reader: (reply) => new ResponsesReader(reply),
};

/**
 * A model behind the Responses API, which OpenAI's current models need to use tools while reasoning.
 * Requests say `store: false`: the reasoning travels from step to step, encrypted, in the conversation's log.
 *
 * @example
 * const model = responsesModel({
 *   model: "gpt-5.5",
 *   apiKey: env.OPENAI_API_KEY,
 *   contextWindow: 400_000,
 *   settings: { reasoningEffort: "low" },
 * });
 */
export function responsesModel(options: ResponsesOptions): Model {
  return providerModel(RESPONSES, options);
}
