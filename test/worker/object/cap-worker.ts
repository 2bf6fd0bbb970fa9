// An agent under the manual's cap of $2 a day. A conversation's owner is its id up to the first dash.
import { Agent, agentTool, chatCompletionsModel, inputGuardrail } from "turnlog";
import { type ConversationInfo, ConversationObject, conversation, readSpend, spendCap } from "turnlog/worker";

export { SpendLedger } from "turnlog/worker";

export class Conversation extends ConversationObject {
  conversations = this.env.CONVERSATION;

  createAgent({ owner, agent: role }: ConversationInfo) {
    const model = chatCompletionsModel({
      model: owner,
      baseURL: this.env.PROVIDER,
      contextWindow: owner.includes("wide") ? 400_000 : 128_000,
      prices: { input: 5, output: 30 },
      settings: owner.includes("short") ? { maxOutputTokens: 1_000 } : {},
    });
    const tools =
      role === "helper" ? [] : ["helper", "lead"].map((agent) => agentTool({ name: agent, description: agent, agent }));
    const agent = new Agent({ model, tools });
    if (owner.includes("hanging")) {
      agent.onAfterRequest(() => new Promise(() => {}));
      agent.onUsage(() => new Promise(() => {}));
    }
    const ask = (context) => context.complete(model, { messages: [{ role: "user", content: "Check" }] });
    if (owner.includes("reviewed")) agent.onAiMessage(async ({ context }) => void (await ask(context)));
    if (owner.includes("checked"))
      agent.use(inputGuardrail({ check: async (_, context) => void (await ask(context)) }));
    const isCapped = !owner.includes("middle") || role === "lead";
    if (isCapped) agent.use(spendCap({ ledger: this.env.LEDGER, usd: 2, per: "day" }));
    if (owner.includes("monthly")) agent.use(spendCap({ ledger: this.env.LEDGER, usd: 0.9, per: "month" }));
    return agent;
  }
}

export default {
  async fetch(request, env) {
    const { id, method, input } = await request.json();
    const [owner] = id.split("-");
    const work =
      method === "spend"
        ? readSpend(env.LEDGER, { owner, per: "day" })
        : conversation(env.CONVERSATION, { owner, id })[method](input);
    return Response.json(await work.catch(({ status, message }) => ({ status, message })));
  },
};
