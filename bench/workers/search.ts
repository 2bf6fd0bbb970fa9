// The usual agent with many deferred tools. `search/cpu.ts` defines `SETUP` before this code.
import { type Agent, chatCompletionsModel, type Model, type Tool, tool } from "turnlog";
import { toolSearch } from "../../src/search/index.ts";
import { sums } from "./shared.ts";
import { app, Sums } from "./turnlog-app.ts";

/** How the agent is given its deferred tools. With `hook`, a hook takes one tool out of each request. */
type Given = "array" | "function" | "new objects" | "hook";

declare const SETUP: {
  definitions: { name: string; description: string; schema: Record<string, unknown> }[];
  given: Given;
  /** A turn whose script has a `contextWindow` starts with a search. The provider takes any history for such a script. */
  searches: boolean;
};

const make = (): Tool[] =>
  SETUP.definitions.map(({ name, description, schema }) =>
    tool({ name, description, schema, deferred: true, handler: () => null }),
  );
const tools = make();

const query = "get the latest news and save a summary to a file";
const SEARCH = { content: "", toolCalls: [{ name: "find_tools", arguments: JSON.stringify({ query }) }] };

export class Chat extends Sums {
  protected model(): Model {
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    return chatCompletionsModel({ model: sums.model, baseURL, apiKey, contextWindow: 128_000 });
  }

  override createAgent(): Agent {
    const agent = super.createAgent();
    if (tools.length === 0) return agent;
    agent.use(toolSearch());
    agent.addTools({ array: tools, hook: tools, function: () => tools, "new objects": make }[SETUP.given]);
    if (SETUP.given === "hook")
      agent.onBeforeModelInvocation(({ config }) => {
        config.tools = config.tools.filter(({ name }) => name !== tools[0]?.name);
      });
    if (SETUP.searches)
      agent.onBeforeModelInvocation(({ context: { turn } }) =>
        turn.step === 1 && turn.message?.content.includes("contextWindow") ? { injectMessage: SEARCH } : undefined,
      );
    return agent;
  }
}

export default app;
