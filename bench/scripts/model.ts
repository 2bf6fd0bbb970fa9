// The scripted model. For each task it takes the fewest steps that the system allows, and then repeats the last result.
import { estimateTokenCount } from "tokenx";
import { serve } from "../serve.ts";

export type SystemName = "turnlog" | "plain" | "codemode";

/** What the user's message holds, as JSON. `count` is the number of orders. */
export type Task =
  | { kind: "refund" | "check" | "check-in-turn" | "json" | "csv"; count: number; refundsOne?: boolean }
  | { kind: "code"; code: string };

type Call = [name: string, params: object];

interface Request {
  model: SystemName;
  messages: { role: string; content: string | { text: string }[] | null }[];
  tools: unknown;
}

/** The input tokens of each request so far, and the most tokens that one result or attached file took. */
export const seen = { requests: [] as number[], dataTokens: 0 };

const SUM = "reduce((sum, { amount }) => sum + Number(amount), 0)";

function codeFor(task: Task, system: SystemName, lastResult: string): string {
  if (task.kind === "code") return task.code;
  const ids = `const ids = await tools.list_orders({ count: ${task.count} });`;
  const orders = `${ids}\nconst orders = await Promise.all(ids.map((id) => tools.get_order({ id })));`;
  const end = `${task.refundsOne ? "await tools.refund({ id: 0 });\n" : ""}return orders.${SUM};`;
  switch (task.kind) {
    case "refund":
      return `${orders}
const refunds = await Promise.all(orders.filter(({ late }) => late).map(({ id }) => tools.refund({ id })));
return refunds.length;`;
    case "check":
      return `${orders}\n${end}`;
    case "check-in-turn":
      return `${ids}\nconst orders = [];\nfor (const id of ids) orders.push(await tools.get_order({ id }));\n${end}`;
    case "json": {
      const earlier = /await results\.get\(".+?"\)/.exec(lastResult)?.[0];
      return `return (${earlier ?? `await tools.export_orders({ count: ${task.count} })`}).${SUM};`;
    }
    case "csv":
      return system === "turnlog"
        ? 'let sum = 0;\nfor await (const row of files.rows("orders.csv")) sum += Number(row.amount);\nreturn sum;'
        : `const text = await tools.export_orders({ count: ${task.count}, csv: true });
return text.split("\\n").slice(1).reduce((sum, line) => sum + Number(line.split(",")[5]), 0);`;
  }
}

/** The calls of each step. With plain tools, all the calls that can run together come in one reply. */
function stepsOf(task: Task, system: SystemName, lastResult: string): Call[][] {
  const code = codeFor(task, system, lastResult);
  if (system === "codemode") return [[["codemode", { code: `async () => {\n${code}\n}` }]]];
  const script: Call[] = [["run_script", { code }]];
  if (task.kind === "code") return [script];
  const { kind, count } = task;
  const exported: Call[] = [["export_orders", { count, csv: kind === "csv" }]];
  // The model calls the tool directly, as it would without knowing the size, and then reads the preview.
  if (system === "turnlog") return kind === "json" ? [exported, script] : [script];
  if (kind !== "refund") return [exported];
  const ids = Array.from({ length: count }, (_, id) => id);
  const each = (name: string, some: number[]): Call[] => some.map((id) => [name, { id }]);
  return [
    [["list_orders", { count }]],
    each("get_order", ids),
    each(
      "refund",
      ids.filter((id) => id % 5 === 0),
    ),
  ];
}

const textsOf = ({ content }: Request["messages"][number]): string[] =>
  Array.isArray(content) ? content.map(({ text }) => text) : [content ?? ""];

export const modelUrl: string = await serve((body, response) => {
  const { model, messages, tools }: Request = JSON.parse(body);
  const user = messages.findLast(({ role }) => role === "user");
  const [, taskJson = "", file = ""] = /^(.*)(?:\n+([\s\S]*))?$/.exec(user ? textsOf(user).join("\n") : "") ?? [];
  const results = messages.filter(({ role }) => role === "tool").flatMap(textsOf);
  const lastResult = results.at(-1) ?? "";
  seen.requests.push(estimateTokenCount(JSON.stringify([tools, messages])));
  seen.dataTokens = Math.max(seen.dataTokens, estimateTokenCount(file), estimateTokenCount(lastResult));

  const step = messages.filter(({ role }) => role === "assistant").length;
  const calls = stepsOf(JSON.parse(taskJson), model, lastResult)[step];
  const tool_calls = calls?.map(([name, params], index) => ({
    index,
    id: `call_${step}_${index}`,
    type: "function",
    function: { name, arguments: JSON.stringify(params) },
  }));
  const isPlainRefund = model === "plain" && lastResult.includes("refunded");
  const content = isPlainRefund
    ? `${results.filter((text) => text.includes("refunded")).length}`
    : lastResult.slice(0, 300);
  const delta = { role: "assistant", ...(calls ? { tool_calls } : { content }) };
  const chunk = {
    id: "chatcmpl-1",
    created: 1,
    model,
    choices: [{ index: 0, delta, finish_reason: calls ? "tool_calls" : "stop" }],
  };
  response.end(`data: ${JSON.stringify(chunk)}\n\ndata: [DONE]\n\n`);
});
