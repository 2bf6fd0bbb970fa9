import type { Model } from "turnlog";
import { aiSdkModel } from "turnlog/ai-sdk";
import { claude } from "./claude.ts";
import { app, Sums } from "./turnlog-app.ts";

export class Chat extends Sums {
  protected model(): Model {
    return aiSdkModel(claude(this.env), { contextWindow: 200_000 });
  }
}

export default app;
