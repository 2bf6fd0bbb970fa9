// What a script does, which must be the same in Node and on workerd although each has its own build of the engine.
import { expect, test } from "vitest";
import { NOW, RUNAWAYS } from "./host.ts";

export function testBehaviour(run) {
  const returned = async (code: string, options = {}) => {
    const outcome = await run(code, options);
    expect(outcome.error).toBeUndefined();
    return outcome.value;
  };

  test.each([
    "const n = await tools.echo(2);\nreturn n + 1;",
    "```js\nreturn 3;\n```",
    "\n````javascript\nconst fence = '```';\nreturn fence.length\n````\n",
    "async () => { return 3; }",
    "```\n// Adds.\nasync ({ tools }) => await tools.echo(3);\n```",
    "/* Adds. */ async function main() {\n  return 3;\n}",
    "export default function () { return 3 }",
    "(async () => await tools.echo(3))();",
    "async function main() {\n  return await tools.echo(3);\n}\nmain().catch(console.error);",
    "function twice(n) { return 2 * n }\n[1].forEach(twice)\nreturn 3 // Done.",
    "async function main() { return await tools.echo(3) }; main()",
    "const main = async () => tools.echo(3)\n  await main(); // Run it.\n// Done.",
    "let n;\ntools.echo(2)\n  .then((two) => { n = two });\n(async () => {\n  await tools.echo();\n  return n + 1;\n})();",
    "const n = 3;\nexport default async function () { return n }",
    "const n = 3;\nasync function main() { return n }",
    "const n = await tools.echo(3);\nn",
    "const two = () => 2;\nreturn 1\n  + two()",
    "const results = [3], tools = 0; return results[tools]",
  ])("%j runs", async (code) => expect(await returned(code)).toBe(3));

  test("a last statement is awaited, and stays in its loop", async () => {
    expect((await run("const n = 3;\ntools.echo(n).then((n) => {\n  console.log(n);\n});")).logs).toEqual(["3"]);
    expect((await run("const { log } = console;\nfor (const n of [1, 2])\nlog(n)")).logs).toEqual(["1", "2"]);
  });

  test("a sheet may be named without braces", async () => {
    const rows = (sheet) => returned(`return Array.fromAsync(files.rows("odd", ${sheet}))`);
    expect(await rows("'B'")).toEqual(await rows("{ sheet: 'B' }"));
    expect((await rows("'B'")).at(-1)).toEqual({ sheet: "B" });
  });

  test("NaN and Infinity are not turned into null", async () => {
    expect(await returned("return [Number('1,5'), 1 / 0]")).toEqual(["NaN", "Infinity"]);
  });

  test.each([
    ["const a: number = 1;", "syntax", 1, /no TypeScript/],
    ["await tools.echo({ amount: Number('1,5') });", "thrown", 1, /"amount" is NaN/],
    ["return files.rows('1');", "thrown", undefined, /for await/],
    ["await Promise.any([tools.refuse()]);", "thrown", 1, /The user said no/],
    ["const a = 1;\nconst b = ;", "syntax", 2, /SyntaxError/],
    ["if (true) {\n  return 1;", "syntax", 2, /SyntaxError/],
    ["```js\nawait 0;\nnull.x;\n```", "thrown", 3, /TypeError/],
    ["async () => {\n  await 0;\n  throw new Error('No.');\n}", "thrown", 3, /^Error: No\.$/],
    ["await 0;\n\nawait tools.refuse({});", "thrown", 3, /The user said no.\nThe call was: refuse {}$/],
    ["0;\nawait tools.getOrders();", "thrown", 2, /no tool named "getOrders".*: get_orders,/],
    ["0;\nawait fetch('/');", "thrown", 2, /no network/],
    ["0;\nconst files = await files.list();", "thrown", 2, /another name/],
    ["0;\nfor (const row of files.rows('1'));", "thrown", 2, /for await/],
    ["0;\nawait files.write('a', {});", "thrown", 2, /must be a string/],
    ["0;\nwhile (true) {\n  Math.abs(1); }", "limit", expect.toBeOneOf([2, 3]), /endless loop/],
    ["return [tools.echo(1)];", "thrown", undefined, /await/],
    ["throw { reason: 1 };", "thrown", undefined, /{"reason":1}/],
    ["for await (const row of files.rows('b.csv'));", "thrown", 1, /no file named b.csv/],
    ["files.write('a', 'b'); tools.nothing(); return 1;", "thrown", undefined, /no tool named/],
    ["await new Promise(() => {});", "stuck", undefined, /nothing will settle/],
    ["Object.prototype.toJSON = () => 1; await tools.echo();", "thrown", undefined, /built-in/],
    ["let a = []; for (let n = 0; n < 300; n++) a = [a]; await tools.echo(a);", "thrown", undefined, /nests deeper/],
  ])("%j fails with its line", async (code, kind, line, message) => {
    const { error } = await run(code, { limits: { fuel: 1_000 } });
    expect(error).toMatchObject({ kind, message: expect.stringMatching(message) });
    expect(error.line).toEqual(line);
  });

  test("a failed call can be caught, and has a code and a message", async () => {
    const code = "try { await tools.refuse() } catch (e) { return [e instanceof Error, e.code, e.message] }";
    expect(await returned(code)).toEqual([true, "denied", "The user said no."]);
    expect((await run("await tools.refuse()")).error.code).toBe("denied");
  });

  test("the losers of a race do not fail the script, and the unfinished one is named", async () => {
    const code = `const first = await Promise.race([tools.echo(1), tools.refuse(), tools.never()]);
      return first + await tools.wait({ ms: 1, value: 1 });`;
    expect(await run(code)).toMatchObject({ status: "returned", value: 2, unfinishedCalls: [2] });
  });

  test("calls and writes that were not awaited happen if the script returns, and not if it fails", async () => {
    const code = "tools.echo(); files.write('a', 'é'); files.write('b', new Uint8Array([1, 2, 3]).subarray(1));";
    expect(await run(code)).toMatchObject({ calls: ["echo"], written: { a: "é", b: [2, 3] }, unfinishedCalls: [0] });
    const { calls, written } = await run(`${code} throw 1;`);
    expect([calls, written]).toEqual([[], {}]);
  });

  test("values cross the border whole, and logs survive a failure", async () => {
    const code = `return [await results.get("c1"), await files.list(), await files.text("200000") === "é😀\\0\\ud800".repeat(200000),
      new Map([["a", new Set([1n])]]), Object.keys(tools).length];`;
    expect(await returned(code)).toEqual([{ id: "c1" }, [{ name: "a.csv" }], true, { a: ["1"] }, 5]);
    const { logs } = await run("console.log('a', 1, { b: [null] }, undefined); console.error(new Error('c')); null.x");
    expect(logs).toEqual(['a 1 {"b":[null]} undefined', "Error: c"]);
  });

  test("a text may be empty, and one that breaks off is an error that leaves the next read whole", async () => {
    const code = `return [await files.text("0"), await files.text("9!").catch((e) => e.code), (await files.text("1")).length]`;
    expect(await returned(code)).toEqual(["", "unreadable", 5]);
  });

  test("lines and rows come whole and in order, also when they are asked for together", async () => {
    const code = `const lines = await Array.fromAsync(files.lines("20000"));
      const rows = files.rows("3000")[Symbol.asyncIterator]();
      const steps = await Promise.all(Array.from({ length: 3001 }, () => rows.next()));
      return [lines.length, lines.every((line, n) => line === "line " + n),
        steps.every((step, n) => n < 3000 ? step.value.id == 100000 + n : step.done), await Array.fromAsync(files.rows("0")),
        JSON.stringify([await Array.fromAsync(files.rows("odd")), await Array.fromAsync(files.rows("odd", { sheet: "B" }))])];`;
    const odd = '{"2":null,"__proto__":"a","\\"}\\n":1}';
    expect(await returned(code)).toEqual([20_000, true, true, [], `[[${odd}],[${odd},{"sheet":"B"}]]`]);
  });

  test("a file is closed when a loop leaves it, and when the script ends", async () => {
    const code = `for (let n = 0; n < 10; n++) for await (const line of files.lines("Infinity")) break;
      for (;;) await files.lines("Infinity")[Symbol.asyncIterator]().next();`;
    const outcome = await run(code);
    expect(outcome).toMatchObject({ error: { code: "too_many_files" }, openFiles: 0 });
  });

  test("the clock and Math.random depend on the options alone", async () => {
    const code = "await tools.wait({ ms: 3 }); return [Date.now(), new Date().getHours(), Math.random()]";
    expect(await returned(code)).toEqual([NOW, 12, RANDOM]);
    expect((await returned(code, { seed: "other" }))[2]).not.toBe(RANDOM);
  });

  test("a script has no way out, and sees nothing of an earlier run", async () => {
    await run("globalThis.secret = Object.prototype.secret = 1;");
    const code = `const outside = tools.echo.constructor("return globalThis")();
      return [await outside === globalThis, ["secret", "fetch", "process", "WebAssembly", "performance", "send"].filter((name) => name in globalThis),
        await import("node:fs").then(() => "loaded", () => "refused")];`;
    expect(await returned(code)).toEqual([true, [], "refused"]);
  });

  test("a computation is right across pauses deep in the stack and inside built-ins", async () => {
    const code = `const sorted = () => Array.from({ length: 20000 }, (_, n) => (n * 7919) % 20000).sort((a, b) => a - b);
      const deep = (n) => (n ? deep(n - 1) : sorted());
      return deep(300).every((value, n) => value === n);`;
    expect(await run(code)).toMatchObject({ value: true, fuelUsed: expect.toSatisfy((fuel) => fuel > 500) });
  });

  test.each(RUNAWAYS)("%s fails with the limit %s", async (_, limit, code) => {
    const { error } = await run(code, { limits: { fuel: limit === "fuel" ? 1_000 : undefined } });
    expect(error).toMatchObject({ kind: "limit", limit });
  });

  test("a flood of calls starts none of them, and 1,000 calls take little fuel", async () => {
    expect((await run("for (;;) tools.echo({});")).calls).toEqual([]);
    const outcome = await run("let sum = 0; for (let n = 0; n < 1000; n++) sum += await tools.echo(n); return sum;");
    expect(outcome).toMatchObject({ value: 499_500, fuelUsed: expect.toSatisfy((fuel) => fuel < 2_000) });
  });

  test("a result of over 5 MB, with text outside Latin-1, fits the default memory", async () => {
    const code = "return (await tools.get_orders({ count: 40000, note: '€ 5' })).reduce((sum, { n }) => sum + n, 0);";
    expect(await returned(code)).toBe(799_980_000);
    expect(await returned("return (await files.text('500000')).lastIndexOf('é')")).toBe(2_499_995);
  });

  test("a script that waits for a slow tool is dropped", async () => {
    const outcome = await run("console.log(1); await tools.never();", { limits: { idleMs: 0 } });
    expect(outcome).toMatchObject({ status: "dropped", logs: ["1"], unfinishedCalls: [0] });
  });
}

/** The first value for the test host's seed. It is written out so that both builds are held to the same one. */
const RANDOM = 0.13588366830456633;
