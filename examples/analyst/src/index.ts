import { Agent, chatCompletionsModel } from "turnlog";
import { documents } from "turnlog/documents";
import { playground } from "turnlog/playground";
import { scripts } from "turnlog/scripts";
import { toolSearch } from "turnlog/search";
import { skills, skillsInFolder } from "turnlog/skills";
import { type ConversationBinding, ConversationObject, createApp, tokenAuth } from "turnlog/worker";
import { drawChart } from "./chart.ts";
import { correlation, exchangeRate, outliers, trend } from "./tools.ts";

interface Env {
  CONVERSATION: ConversationBinding;
  API_TOKEN: string;
  OPENAI_API_KEY?: string;
  OPENAI_BASE_URL?: string;
  OPENAI_MODEL: string;
  RATES_URL: string;
}

const instructions = `You answer questions about the user's spreadsheets.
Compute every figure with a script that reads the whole file, and never from a preview or in your head.
Give the answer first, and then say which rows you left out and what you assumed.`;

const library = skills(skillsInFolder("/bundle/skills"));

export class Conversation extends ConversationObject<Env> {
  createAgent(): Agent {
    const { OPENAI_API_KEY: apiKey, OPENAI_BASE_URL: baseURL, OPENAI_MODEL: name, RATES_URL } = this.env;
    const model = chatCompletionsModel({ model: name, baseURL, apiKey, contextWindow: 128_000 });
    // Each of these tools is deferred: the model sees only its name until it searches.
    const tools = [drawChart, exchangeRate(RATES_URL), trend, correlation, outliers];
    return new Agent({ model, instructions, tools }).use(documents()).use(scripts()).use(library).use(toolSearch());
  }
}

const app = createApp<Env>({
  binding: (env) => env.CONVERSATION,
  auth: tokenAuth((env) => env.API_TOKEN, { owner: "me" }),
});

const suggestions = [
  { label: "Attach orders.csv, then ask", content: "Chart our net revenue by month and region" },
  { label: "Look ahead", content: "If the trend holds, what will the next quarter bring?" },
  { label: "Check the data", content: "Which orders are unusually large?" },
];
app.get("/", playground({ suggestions }));

export default app;
