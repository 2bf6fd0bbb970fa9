/** What the model reads about `run_script`. Every request pays for it, so each sentence has to change what models do. */
export const DESCRIPTION = `Run JavaScript (not TypeScript) that calls your other tools and reads data. Use it for loops, for many calls, and for large results and files. For a single call, call the tool directly.

\`code\` is the body of an async function. You see only what it returns or passes to console.log, so return little: totals, ids, a few rows. It has no network, imports or timers, and keeps nothing between runs. It has:
- await tools.name(params), or tools["some-name"](params): the tool's whole result. A failed or denied call throws an error with a code.
- await results.get(toolCallId): the whole result of an earlier call
- await files.list(), await files.text(name)
- for await (const row of files.rows(name, { sheet })): each row of a CSV or .xlsx, as an object of strings keyed by the header. files.lines(name) works alike.
- await files.write(name, text): gives the user a file, such as a CSV or an SVG chart

If you do not know the shape of a result or a file, first return one sample. Start calls that may need approval together, so that the user is asked once. Example:

const orders = await Promise.all((await tools.list_orders({})).map(({ id }) => tools.get_order({ id })));
const late = orders.filter((order) => order.late);
const refunds = await Promise.allSettled(late.map(({ id }) => tools.refund({ id })));
return { late: late.length, notRefunded: late.filter((_, i) => refunds[i].status === "rejected").map(({ id }) => id) };`;
