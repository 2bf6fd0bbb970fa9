import { chatCompletionsModel, type Model } from "turnlog";
import { sums } from "./shared.ts";
import { app, Sums } from "./turnlog-app.ts";

export class Chat extends Sums {
  protected model(): Model {
    const { PROVIDER_URL: baseURL, API_TOKEN: apiKey } = this.env;
    return chatCompletionsModel({ model: sums.model, baseURL, apiKey, contextWindow: 128_000 });
  }
}

export default app;
