// An agent with scripts, whose model runs each user's message as a script and then repeats what it read of the result.
import { Agent, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { scriptedModel, testConversation } from "turnlog/testing";
import { onTestFinished } from "vitest";
import * as z from "zod";

export const ById = z.object({ id: z.number() });

/** A message such as `!export {"count":3}` calls that tool directly, and one that is only `?` gets a plain reply. */
export function scriptRunner() {
  return scriptedModel(
    ({ messages }) => {
      const last = messages.at(-1);
      const code = last.content.replace(/^<message from.*\n/, "");
      if (last.role === "tool" || !last.content || /^[?[]/.test(last.content))
        return { content: [last.content || "?"] };
      const [, name = "run_script", params] = /^!(\S+) ?(.*)/.exec(last.content) ?? [];
      return { toolCalls: [{ name, arguments: name === "run_script" ? { code } : params || "{}" }] };
    },
    { takesResultFiles: true },
  );
}

export const readTool = (name: string, handler, more = {}) =>
  tool({ name, description: name, readOnly: true, handler, ...more });

/** `ran` gets each call of the shop's tools. */
export function shopTools(ran: string[], refundOptions = {}) {
  const noting = (name: string, result) => (params) => ran.push(`${name} ${params.id}`) && result(params);
  return [
    readTool(
      "get",
      noting("get", ({ id }) => ({ id, late: id % 2 === 0 })),
      { schema: ById },
    ),
    tool({ name: "note", description: "", schema: ById, handler: noting("note", () => "noted") }),
    tool({
      name: "refund",
      description: "",
      needsApproval: true,
      handler: noting("refund", ({ id }) => ({ refunded: id })),
      ...refundOptions,
    }),
  ];
}

export function setUp({ tools = [], options = {}, agent = {}, refund = {}, configure = (_: Agent) => {} } = {}) {
  const ran: string[] = [];
  const model = scriptRunner();
  const chat = testConversation(() => {
    const made = new Agent({ model, tools: [...shopTools(ran, refund), ...tools], ...agent }).use(scripts(options));
    configure(made);
    return made;
  });
  onTestFinished(() => chat.close());
  return {
    chat,
    model,
    ran,
    /** What the model reads for a script. */
    run: async (content: string, attachments?) => (await chat.userMessage({ content, attachments })).content,
    upload: (name: string, data, more = {}) =>
      chat.upload({
        name,
        mediaType: "",
        data: typeof data === "string" ? new TextEncoder().encode(data) : data,
        ...more,
      }),
    /** The id of the model's latest call. */
    lastCallId: () => chat.log().findLast(({ desc }) => desc.toolCalls?.length).desc.toolCalls[0].id,
  };
}

export const approvals = (pendingCalls: { id: string }[]) =>
  Object.fromEntries(pendingCalls.map(({ id }) => [id, { approved: true }]));
