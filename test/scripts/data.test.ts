import { estimateTokenCount } from "tokenx";
import { inputGuardrail, readBack, tool } from "turnlog";
import { documents } from "turnlog/documents";
import { expect, test } from "vitest";
import { toWireCallId } from "../../src/models/wire.ts";
import { shapeOf } from "../../src/scripts/shape.ts";
import { looksLikeTable } from "../../src/tables/index.ts";
import { docx, paragraph, pdf, rows, xlsx } from "../documents/files.ts";
import { sized } from "../support/long.ts";
import { approvals, readTool, setUp } from "./support.ts";

const orders = (count: number) => Array.from({ length: count }, (_, id) => ({ id, note: "x".repeat(90), amount: 2 }));
const csvOf = (count: number) => `id,note,amount\n${orders(count).map(Object.values).join("\n")}\n`;
const PROSE = "It was late, and the shop had closed for the day.\n".repeat(600);
const ROWS = (name: string, options = "") => `return Array.fromAsync(files.rows("${name}", ${options}))`;

/** The text of the last message's first file, as the model was sent it. */
async function shownFile({ model }) {
  const request = model.requests.at(-1);
  const [file] = request.messages.findLast(({ role }) => role === "user").attachments;
  return file.url.startsWith("data:")
    ? atob(file.url.split(",")[1])
    : new Response(await request.openFile(file)).text();
}

test("a large JSON result is previewed, and the preview's code gets all of it", async () => {
  const count = sized(2_000, 44_000);
  const tools = [
    readTool("value", () => ({ orders: orders(count) })),
    readTool("text", () => JSON.stringify({ orders: orders(count) })),
  ];
  const { run } = setUp({ tools });
  for (const { name } of tools) {
    const preview = await run(`!${name}`);
    expect(preview).toContain(`{ orders: Array(${count})<{ id: number, note: string, amount: number }> }`);
    expect(estimateTokenCount(preview)).toBeLessThan(2_000);
    const code = /run_script with: (.*)\]\n/.exec(preview)[1];
    expect(await run(`return (${code}).orders.reduce((sum, { amount }) => sum + amount, 0)`)).toBe(`${2 * count}`);
  }
  expect(await run("return (await tools.value()).orders.length")).toBe(`${count}`);
});

test("a result that is a table or JSON lines is previewed and can be read like a file, and prose is shown whole", async () => {
  const lines = orders(500)
    .map((order) => JSON.stringify(order))
    .join("\n");
  const { run, lastCallId } = setUp({
    tools: [readTool("csv", () => csvOf(500)), readTool("lines", () => lines), readTool("prose", () => PROSE)],
  });
  expect(await run("!csv")).toMatch(/^\[A table of 4\d,\d+ characters.*files\.rows.*\nid,note,amount\n0,/);
  expect(await run(`${ROWS(lastCallId())}.then((rows) => rows.length)`)).toBe("500");
  expect(await run("!lines")).toMatch(/one JSON value on each line.*files\.lines/);
  expect(await run("!prose")).toBe(PROSE);
});

test("inlineChars decides what is previewed, and what the model asked to read never is", async () => {
  const tools = [readTool("list", () => orders(3)), readTool("kept", () => orders(3), { keepResult: true })];
  const whole = JSON.stringify(orders(3));
  expect(await setUp({ tools, options: { inlineChars: whole.length } }).run("!list")).toBe(whole);
  const { run, chat } = setUp({
    tools,
    options: { inlineChars: whole.length - 1 },
    configure: (agent) => agent.use(readBack()),
  });
  expect(await run("!list")).toContain("only a preview");
  const { seq } = chat.log().find(({ desc }) => desc.type === "PostToolCall");
  expect(await run(`!read_back {"id":"${seq}"}`)).toContain(whole);
  expect(await run("!kept")).toBe(whole);
});

test("a preview is short whatever the data's shape", async () => {
  const wide = Object.fromEntries(Array.from({ length: 50 }, (_, n) => [`鍵${"鍵".repeat(40)}${n}`, "値".repeat(900)]));
  const map = Object.fromEntries(orders(900).map((order) => [`key${order.id}`, order]));
  const { run } = setUp({ tools: [readTool("wide", () => [wide]), readTool("map", () => map)] });
  expect(estimateTokenCount(await run("!wide"))).toBeLessThan(2_000);
  expect(await run("!map")).toContain("Record(900 keys)<{ id: number,");
  const mixed = Array.from({ length: 9_000 }, (_, n) => (n % 9 === 1 ? { "a b": null, c: [] } : { "a b": n }));
  expect(shapeOf([mixed])).toBe('Array(9000)<{ "a b": number | null, c?: Array<unknown> }>');
});

test.each([
  [csvOf(20), true],
  [csvOf(20).replaceAll(",", "\t"), true],
  [`Report\n\n${csvOf(50).replaceAll(",", ";")}`, true],
  [PROSE, false],
  ["Yes, he said.\n".repeat(50), false],
  ["const a = 1;\nif (a) {\n  f(a, 2);\n}\n".repeat(50), false],
])("a text is told to be a table or not (%#)", (text, isTable) => expect(looksLikeTable(text)).toBe(isTable));

test("results.get takes the id that a provider shows, and tells of a failed, an unknown and a cut result", async () => {
  const { run, lastCallId } = setUp({
    tools: [readTool("huge", () => orders(20))],
    agent: { limits: { maxToolResultBytes: 1_000 } },
  });
  const get = (id: string) => run(`return results.get("${id}").catch((error) => error.code)`);
  await run('!get {"id":4}');
  expect(await get(toWireCallId(lastCallId()))).toBe('{"id":4,"late":true}');
  await run('!get {"id":"x"}');
  expect(await get(lastCallId())).toBe("invalid_call");
  await run("!huge");
  expect(await get(lastCallId())).toBe("too_large");
  expect(await get("nothing")).toBe("not_found");
  expect(await run("return tools.huge().catch((error) => error.code)")).toBe("too_large");
});

test("results.get gives a background call's outcome, as render leaves it", async () => {
  const render = ({ size }) => JSON.stringify({ size });
  const job = tool({
    name: "job",
    description: "",
    background: true,
    render,
    handler: (_, context) => context.suspend(),
  });
  const { run, chat, lastCallId } = setUp({ tools: [job] });
  await run("!job");
  const id = lastCallId();
  await chat.report(id, { result: { size: 3, key: "secret" } });
  await chat.advanceTime();
  expect(await run(`return results.get("${id}")`)).toBe('{"size":3}');
});

test("the previewed outcome and the files of a script's own background call reach a later script", async () => {
  const job = tool({ name: "job", description: "", background: true, handler: (_, context) => context.suspend() });
  const { run, chat, model, upload, lastCallId } = setUp({ tools: [job] });
  await run("await tools.job()");
  const attachments = [await upload("made.txt", "made")];
  await chat.report(`${lastCallId()}_1`, { result: Array(20_000).fill(1), attachments });
  await chat.advanceTime();
  const [code] = /await results.get\(".*?"\)/.exec(model.requests.at(-1).messages.at(-1).content);
  expect(await run(`return [(${code}).length, await files.text("made.txt")]`)).toBe('[20000,"made"]');
  expect(chat.log().find(({ desc }) => desc.type === "ToolCallFinished").desc).not.toHaveProperty("previewed");
});

test("a large CSV is previewed, and summed by a script", async () => {
  const count = sized(3_000, 250_000);
  const setup = setUp();
  const { removed = [] } = await setup.chat.userMessage({
    content: "?",
    attachments: [await setup.upload("big.csv", csvOf(count))],
  });
  const preview = await shownFile(setup);
  expect(preview).toMatch(/files\.rows\("big.csv"\).*\nKeys of a row: \["id","note","amount"\]\n.*\n\["0","x+","2"\]/);
  expect([estimateTokenCount(preview) < 2_000, removed]).toEqual([true, []]);
  expect(
    await setup.run('let sum = 0; for await (const row of files.rows("big.csv")) sum += +row.amount; return sum'),
  ).toBe(`${2 * count}`);
});

test("a small table and long prose reach the model whole, and a large JSON file does not", async () => {
  const setup = setUp();
  const show = async (name: string, text: string) => {
    await setup.run("?", [await setup.upload(name, text)]);
    return shownFile(setup);
  };
  expect(await show("small.csv", csvOf(3))).toBe(csvOf(3));
  expect(await show("story.txt", PROSE)).toBe(PROSE);
  expect(await show("all.json", JSON.stringify(orders(500)))).toContain('JSON.parse(await files.text("all.json"))');
});

test.each([
  ["a byte order mark, semicolons and CRLF", '\uFEFFname;amount\r\n"Zoë; Jr";"1,5"\r\n'],
  ["a sep line and a title", "sep=|\nSales\n\nname|amount\nZoë; Jr|1,5\n"],
  ["UTF-16 with tabs", Buffer.from("\uFEFFname\tamount\r\nZoë; Jr\t1,5", "utf16le")],
  ["Windows-1252", Buffer.from('name;amount\n"Zoë; Jr";1,5', "latin1"), "text/csv;charset=windows-1252"],
])("rows are read from a CSV with %s", async (_, data, mediaType = "text/csv") => {
  const { run, upload } = setUp();
  expect(await run(ROWS("a.csv"), [await upload("a.csv", data, { mediaType })])).toBe(
    '[{"name":"Zoë; Jr","amount":"1,5"}]',
  );
});

test.each([
  ["with documents()", true, {}],
  ["with documents(), when the file is not for the model", true, { forModel: false }],
  ["without documents()", false, {}],
])("a workbook's sheets and a Word file are read %s", async (_, hasBundle, more) => {
  const { run, upload } = setUp({ configure: (agent) => hasBundle && agent.use(documents()) });
  const book = xlsx({ First: rows(["a", "b"], [1, 2]), "2026 Q1": rows(["c", "d"], ["x", 4.5]) });
  const files = [
    await upload("book.xlsx", book, more),
    await upload("a.docx", docx(paragraph("Hi")), more),
    await upload("a.pdf", pdf(["Hello"]), more),
  ];
  expect(await run(ROWS("book.xlsx"), files)).toBe('[{"a":"1","b":"2"}]');
  expect(await run(ROWS("book.xlsx", "{ sheet: '2026 q1' }"))).toBe('[{"c":"x","d":"4.5"}]');
  expect(await run(ROWS("book.xlsx", "{ sheet: 'Third' }"))).toContain('The sheets are ["First","2026 Q1"]');
  expect(await run("return files.text('a.docx')")).toBe("Hi\n");
  expect(await run("return files.text('a.pdf')")).toContain(hasBundle ? "Hello" : "not text");
});

test.each(["guardrail", "redaction"])("without documents(), a %s reaches a workbook's text", async (way) => {
  const configure = (agent) => way === "guardrail" && agent.use(inputGuardrail({ redact: [/tangerine/] }));
  const { chat, run, upload } = setUp({ configure });
  await run("?", [await upload("book.xlsx", xlsx({ A: rows(["code"], ["tangerine"]) }), { forModel: false })]);
  if (way === "redaction") await chat.redact({ text: "tangerine" });
  expect(await run("return files.text('book.xlsx')")).not.toContain("tangerine");
});

test.each([true, false])("a large workbook's preview names its sheets (documents(): %s)", async (hasBundle) => {
  const setup = setUp({ configure: (agent) => hasBundle && agent.use(documents()) });
  const book = xlsx({ Orders: rows(["id", "note", "amount"], ...orders(300).map(Object.values)), Other: rows(["a"]) });
  await setup.run("?", [await setup.upload("book.xlsx", book)]);
  expect(await shownFile(setup)).toMatch(/Orders \| Other\nKeys of a row: \["id","note","amount"\]/);
  expect(await setup.run(`${ROWS("book.xlsx")}.then((rows) => rows.length)`)).toBe("300");
});

test("files are listed newest first, and found by a name as people type it", async () => {
  const { run, upload } = setUp();
  await run("?", [await upload("a.txt", "old"), await upload("Zoe\u0308.txt", "one\r\n\r\ntwo\n")]);
  expect(JSON.parse(await run("return files.list()", [await upload("a.txt", "new!")]))).toEqual([
    { name: "a.txt", mediaType: "text/plain", size: 4 },
    expect.objectContaining({ name: "Zoe\u0308.txt" }),
    expect.objectContaining({ name: "a (2).txt", size: 3 }),
  ]);
  const code =
    'return [await files.text("a.txt"), await files.text("a (2).txt"), await Array.fromAsync(files.lines("zoë.TXT"))]';
  expect(await run(code)).toBe('["new!","old",["one","","two"]]');
  expect(await run("await files.text('b.txt')")).toMatch(/line 1.*no file named "b.txt".*"a.txt"/);
});

test("a written file is for the user, is attached once after a wait, and can be read by later scripts", async () => {
  const { chat, run } = setUp();
  const { pendingCalls } =
    await chat.userMessage(`await files.write("t.csv", "a,b\\n0,0"); await files.write("t.csv", "a,b\\né,2");
    await files.write("chart.svg", "<svg/>"); await tools.refund({ id: 1 }); return files.text("t.csv")`);
  const { attachments, content } = await chat.answerAll(approvals(pendingCalls));
  expect(content).toContain("a,b\né,2");
  expect(attachments).toMatchObject([
    { name: "t.csv", mediaType: "text/csv", forModel: false },
    { name: "chart.svg", mediaType: "image/svg+xml" },
  ]);
  expect(chat.log().filter(({ desc }) => desc.type === "FileStored")).toHaveLength(2);
  expect(await run(ROWS("t.csv"))).toBe('[{"a":"é","b":"2"}]');
});

test("a script that fails attaches nothing and says so, and a bad name or no content is refused", async () => {
  const { chat, run } = setUp();
  const { content, attachments = [] } = await chat.userMessage("await files.write('a.txt', 'a'); null.x");
  expect([attachments, content]).toEqual([[], expect.stringContaining("No file was attached")]);
  for (const write of ["'../a', 'a'", "' ', 'a'", "'a', ''"])
    expect(await run(`return files.write(${write}).catch((error) => error.code)`)).toBe("invalid_file");
});

test("a script that runs again reads what it read before, and the files of its own calls from the same moment", async () => {
  const exporter = readTool("export", async (_, context) => {
    await context.attach({ name: "made.csv", mediaType: "text/csv", data: "n,m\n1,2" });
  });
  const { chat, upload } = setUp({ tools: [exporter], refund: { whileWaiting: "queue" } });
  const content = `const names = async () => (await files.list()).map(({ name }) => name);
    const before = [await names(), await files.text("a.txt")]; await tools.export();
    await tools.refund({ id: 1, before }); return [before, await names(), await files.text("made.csv")];`;
  const { pendingCalls } = await chat.userMessage({ content, attachments: [await upload("a.txt", "old")] });
  await chat.send({ content: "?", attachments: [await upload("a.txt", "new"), await upload("b.txt", "b")] });
  const answered = await chat.answerAll(approvals(pendingCalls));
  expect(JSON.parse(answered.content)).toEqual([[["a.txt"], "old"], ["made.csv", "a.txt"], "n,m\n1,2"]);
});

test("reading files again and again fails the script, also if no row ever reaches it", async () => {
  const { run, upload } = setUp({ options: { limits: { readBytes: 50_000 } } });
  await run("?", [await upload("blank.csv", "\n".repeat(10_000)), await upload("a.xlsx", xlsx({ A: rows(["a"]) }))]);
  for (const name of ["blank.csv", "a.xlsx"])
    expect(await run(`for (;;) await Array.fromAsync(files.rows("${name}")).catch(() => {});`)).toContain(
      "(readBytes)",
    );
});
