// An agent under the manual's cap of $2 a day. A conversation's owner is its id up to the first dash.
import { Agent, agentTool, chatCompletionsModel, inputGuardrail } from "turnlog";
import { type ConversationInfo, ConversationObject, conversation, readSpend, spendCap } from "turnlog/worker";

export { SpendLedger } from "turnlog/worker";

export class Conversation extends ConversationObject {
  conversations = this.env.CONVERSATION;

  createAgent({ owner, conversationId, agent: role }: ConversationInfo) {
    // At ten times the price, a reply that is written in real time spends as much of the cap in a few seconds.
    const isCostly = owner.includes("costly");
    const costlyLimit = conversationId.endsWith("7") ? undefined : 1_600;
    const model = chatCompletionsModel({
      model: owner,
      baseURL: this.env.PROVIDER,
      contextWindow: owner.includes("wide") ? 400_000 : 128_000,
      prices: { input: 5, output: isCostly ? 300 : 30 },
      settings: { maxOutputTokens: isCostly ? costlyLimit : owner.includes("short") ? 1_000 : undefined },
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
    // "crossed-ab-1" has a cap under the key "a", then one under "b". Each has room for one reply.
    if (owner.includes("crossed")) {
      const keys = role ? "b" : conversationId.split("-")[1];
      for (const key of keys) {
        agent.use(spendCap({ ledger: this.env.LEDGER, usd: 0.6, per: "day", key: () => owner + key }));
        // The pause lets every tab take its first reservation before any asks for its second.
        agent.onBeforeRequest(() => scheduler.wait(150));
      }
      return agent;
    }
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
