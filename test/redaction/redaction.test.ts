import * as fc from "fast-check";
import { Agent, agentTool, readBack, store, titleWith, tool } from "turnlog";
import { replay, scriptedModel, testConversation } from "turnlog/testing";
import { describe, expect, test, vi } from "vitest";
import * as z from "zod";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { TextMatcher } from "../../src/features/redaction/matching.ts";
import { withoutText } from "../../src/features/redaction/walk.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { Follower } from "../../src/kernel/log/follower.ts";
import { partsOf } from "../../src/models/reply.ts";
import { calling, converse, gate, never, simple, stalling } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { sized } from "../support/long.ts";
import { expectGone, holds } from "./support.ts";

const SECRET = "4111-1111-9876";
const notes = store({ name: "notes", initial: {}, public: true });
const ann = { id: "ann", owner: "test-user" };
const bob = { id: "bob", owner: "test-user" };
const textFile = (data: string, name = "a.txt") => ({ mediaType: "text/plain", name, data });
const contents = async (chat) => (await chat.state()).messages.map(({ content }) => content);

describe("a text", () => {
  const redacted = (text: string, string: string, cut?) => new TextMatcher(text).redact(string, cut);

  test.each([
    ['pa"ss', 'a pa"ss b', "a [redacted] b"],
    ['pa"ss', String.raw`said {\"p\":\"pa\\\"ss\"}`, String.raw`said {\"p\":\"[redacted]\"}`],
    ["né/🔑", String.raw`x n\u00E9\/\ud83d\udd11 y`, "x [redacted] y"],
    ["abc\\", String.raw`{"a":"abc\\","b":1}`, '{"a":"[redacted]","b":1}'],
    ["9876", '{"pin": -198765e2, "n": 12345678901234567890}', '{"pin": "[redacted]", "n": 12345678901234567890}'],
    ["a b@c.d", "https://x.test/?q=a%20b%40c.d", "https://x.test/?q=[redacted]"],
    [SECRET, "It is 4111-11\n[cut: 99 characters in all]", "It is [redacted]\n[cut: 99 characters in all]"],
    ["one\ntwo\nthree", "one\ntwo\n[cut: 99 characters in all]", "[redacted]\n[cut: 99 characters in all]"],
    ["a b c é d", "?q=a%20b%20c%20%C3\n[cut: 99 characters in all]", "?q=[redacted]%C3\n[cut: 99 characters in all]"],
    ['a "b" c', "?json=%7B%22k%22%3A%22a+%5C%22b%5C%22+c%22%7D", "?json=%7B%22k%22%3A%22[redacted]%22%7D"],
    [SECRET, "Another is 4111-11", "Another is 4111-11"],
  ])("%j goes from %j", (text, string, expected) => expect(redacted(text, string)).toBe(expected));

  test("goes from a field, and from an event, that this release does not know", () => {
    const matcher = new TextMatcher("user");
    const later = { id: "user", user: [4, "a user"] };
    const gone = { id: "[redacted]", "[redacted]": [4, "a [redacted]"] };
    expect(withoutText(matcher, { type: "Paused", by: "user", later })).toEqual({
      type: "Paused",
      by: "user",
      later: gone,
    });
    expect(withoutText(matcher, { type: "user", later })).toEqual({ type: "user", later: gone });
  });

  test("stays in the ids of the conversations whose spend caps a sub-agent releases", () => {
    const started = { type: "ChildStarted", parent: "case-9876", root: "case-9876", caps: ["case-9876"] };
    expect(withoutText(new TextMatcher("9876"), started)).toBe(started);
  });

  test("stays in a range of seqs, an upload's size and the suspects of a search", () => {
    for (const desc of [
      { type: "SummaryAttempted", range: [9876, 19876] },
      { type: "ContextPruned", originTokenCount: 2, prunedTokenCount: 1, unsummarized: [[1, 9876]] },
      { type: "FileExpires", fileId: "a", at: 1, upload: [498765, 0] },
      { type: "OmissionsChanged", model: "m", suspects: 9876 },
      { type: "OmissionsChanged", model: "m", suspects: [{ id: "a9876b", part: "text", cause: "provider_rejected" }] },
    ])
      expect(withoutText(new TextMatcher("9876"), desc)).toBe(desc);
  });

  test("leaves a reply's parts their own words, and its calls' arguments valid", () => {
    const parts = [
      { kind: "reasoning", chars: 18, quoted: "signed" },
      { kind: "text", chars: 22, interim: true },
      { kind: "provider", data: "opaque" },
      { kind: "toolCall" },
      { kind: "text", chars: 16 },
    ];
    const reply = {
      type: "AssistantMessage",
      reasoning: `Hm, ${SECRET}`,
      content: `${SECRET} or ${SECRET} it is`,
      toolCalls: [{ id: "c", name: "t", arguments: '{"a":"x","b":"y"}' }],
      finishReason: "tool_calls",
      parts,
    };
    const after = withoutText(new TextMatcher(SECRET), reply);
    expect(partsOf(after).map(({ content }) => content)).toEqual([
      "Hm, [redacted]",
      "[redacted] or ",
      undefined,
      "[redacted] it is",
    ]);
    expect(withoutText(new TextMatcher('x","b'), reply).toolCalls[0].arguments).toBe("{}");
  });

  test.each([
    {},
    { text: "a" },
    { text: "     " },
    { text: "dact" },
    { text: "\ud83dabc" },
    { text: "abcd", messageId: "m" },
  ])("%j is refused", async (input) => {
    const { chat } = converse(["Hi"]);
    await chat.userMessage("Hello");
    await expect(chat.redact(input)).rejects.toMatchObject({ code: "invalid_request" });
  });

  test("is for an admin, and stores nothing in a conversation that does not exist", async () => {
    const { chat } = converse(["Hi"]);
    await expect(chat.redact({ text: SECRET })).rejects.toMatchObject({ code: "not_found" });
    expect(chat.log()).toEqual([]);
    await chat.as(ann).userMessage(SECRET);
    await expect(chat.as(ann).redact({ text: SECRET })).rejects.toMatchObject({ code: "forbidden" });
    expect(await chat.as({ ...bob, admin: true }).redact({ text: SECRET })).toEqual({ found: true });
    expect(await chat.redact({ text: SECRET })).toEqual({ found: false });
    expect(descsOf(chat.log(), "Redacted").map(({ by }) => by)).toEqual(["bob", "test-user"]);
  });

  test.each(["user", "type", "turn", "Message", "stop", "string", "test-user", "text/plain", "files", "1000"])(
    "%j leaves ids and structure as they are",
    async (text) => {
      const user = tool({ name: "user", description: "", schema: z.object({ a: z.string() }), handler: () => text });
      const call = {
        toolCalls: [{ name: "user", arguments: { a: text } }],
        usage: { inputTokens: 1000, outputTokens: 1 },
      };
      const { chat } = converse([call, "Done", "Again"], { tools: [user] });
      await chat.userMessage({ id: text, content: text, attachments: [await chat.upload(textFile("Hi"))] });
      const before = chat.log();
      await chat.redact({ text });
      const expected = JSON.stringify(before)
        .replace(new RegExp(`"(content|result|rendered)":"${text}"`, "g"), '"$1":"[redacted]"')
        .replaceAll(`\\"a\\":\\"${text}\\"`, '\\"a\\":\\"[redacted]\\"')
        .replace(/"digest":"[^"]+"/, '"digest":"[redacted]"');
      expect(chat.log().slice(0, before.length)).toEqual(JSON.parse(expected));
      expect(await chat.userMessage("More")).toMatchObject({ reason: "completed" });
    },
  );

  test("goes from all that can be read or is sent again, whatever characters it has", async () => {
    const pieces = fc.constantFrom('"', "\\", "\\n", "\n", "🔑", "é", "/", "$&", " ", "<", "\u0001", "{", "7");
    const secrets = fc.array(pieces, { minLength: 1, maxLength: 6 }).map((some) => `Zq${some.join("")}xJ`);
    const property = fc.asyncProperty(secrets, async (secret) => {
      let said = secret;
      const requests = [];
      const createAgent = ({ agent }, given?) => {
        const model = scriptedModel(({ messages }) => {
          requests.push(messages);
          if (messages.at(-1).role === "tool") return { content: `Saw ${said}`, reasoning: `Hm ${said}` };
          const calls = agent === "inner" ? ["keep"] : ["keep", "ask"];
          return { toolCalls: calls.map((name) => ({ name, arguments: { task: `Use ${said}` } })) };
        });
        const keep = tool({
          name: "keep",
          description: "",
          schema: z.object({ task: z.string() }),
          handler({ task }, context) {
            context.getStore(notes).set({ [task]: [task] });
            return { nested: JSON.stringify({ task }) };
          },
        });
        const ask = agentTool({ name: "ask", description: "", agent: agent ? "inner" : "outer" });
        return new Agent({
          model: given ?? model,
          instructions: () => `Mind ${said}`,
          facts: () => `Known: ${said}`,
          tools: [keep, ask],
          stores: [notes],
        });
      };
      const chat = testConversation(createAgent);
      const [file, other] = [await chat.upload(textFile(`A ${secret}`)), await chat.upload(textFile("Kept", secret))];
      const message = { content: `It is ${secret}!`, meta: { secret }, body: { secret } };
      await chat.userMessage({ ...message, id: "first", attachments: [file, other] });
      await chat.send({ ...message, id: "daily", cron: "0 9 * * *" });
      await chat.notify(`Note ${secret}`);
      await chat.setTitle(`On ${secret}`.replace(/\p{Cc}/gu, ""));
      const before = await chat.state();
      said = "nothing";
      requests.length = 0;

      expect(await chat.redact({ text: secret })).toEqual({ found: true });
      const family = [chat];
      for (const member of family) {
        const log = member.log();
        family.push(...descsOf(log, "ToolCallSuspended").map(({ child }) => chat.conversation(child)));
        const replies = log.filter(({ desc }) => desc.type === "AssistantMessage");
        for (const call of replies.flatMap(({ desc }) => desc.toolCalls))
          expect(JSON.parse(call.arguments)).toEqual({ task: "Use [redacted]" });
        const past = await Promise.all(replies.map(({ seq }) => member.readRequest(seq)));
        expectGone([log, past, await member.state({ private: true }), await member.getStore(notes)], secret);
      }
      expect(family).toHaveLength(3);
      const after = await chat.state();
      expect(after.messages.map(({ id, seq }) => [id, seq])).toEqual(before.messages.map(({ id, seq }) => [id, seq]));
      expect([after.usage, after.queued[0].at]).toEqual([before.usage, before.queued[0].at]);
      await expect(chat.readFile(file)).rejects.toMatchObject({ code: "not_found" });
      expect(await (await chat.readFile(other)).text()).toBe("Kept");
      const fork = chat.conversation((await chat.fork()).id);
      expect(await fork.userMessage("Go on")).toMatchObject({ reason: "completed" });
      expect(await chat.regenerate()).toMatchObject({ reason: "completed" });
      expectGone([requests, fork.log(), await Array.fromAsync(chat.export({ private: true }))], secret);
      chat.close();
    });
    await fc.assert(property, { seed: 1, numRuns: sized(4, 25) });
  }, 60_000);

  test("leaves a log that replays", async () => {
    const echo = tool({
      name: "echo",
      description: "",
      schema: z.object({ a: z.string() }),
      handler: (params) => params,
    });
    const install = (agent) => {
      agent.onBeforeModelInvocation(({ config }) => ({
        messages: [{ role: "system", content: "Hi" }, ...config.messages],
      }));
      return agent;
    };
    const { chat } = converse([{ toolCalls: [{ name: "echo", arguments: { a: SECRET } }] }, SECRET], {
      tools: [echo],
      install,
    });
    await chat.userMessage(SECRET);
    await chat.redact({ text: SECRET });
    const { turns, divergences } = await replay(chat.export({ private: true }), (model) =>
      install(new Agent({ model, tools: [echo] })),
    );
    expect([turns[0].message, divergences]).toEqual(["[redacted]", []]);
  });

  test("goes from a store that is kept as patches, and every value still reads back", async () => {
    const { chat } = converse([], { stores: [notes] });
    const rows = Array.from({ length: 2_000 }, (_, n) => `row ${n} of many`);
    const values = [rows.with(9, SECRET), rows, rows.with(1_500, SECRET), [...rows, { pin: 98_761 }]];
    for (const value of values) await chat.setStore(notes, value);
    await chat.redact({ text: SECRET });
    await chat.redact({ text: "9876" });
    const expected = [rows.with(9, "[redacted]"), rows, rows.with(1_500, "[redacted]"), [...rows, { pin: 0 }]];
    expect(descsOf(chat.log(), "StoreChanged").map(({ value }) => value)).toEqual(expected);
    expect(await chat.getStore(notes)).toEqual(expected[3]);
  });

  test("goes where a limit has cut it off, and from excerpts", async () => {
    const long = `${"x".repeat(60)}${SECRET}${"y".repeat(100)}`;
    const read = (range) => async () => {
      await vi.waitUntil(() => descsOf(events, "PostToolCall").length > 0);
      const { seq } = events.find(({ desc }) => desc.type === "PostToolCall");
      return { toolCalls: [{ name: "read_back", arguments: { id: `${seq}`, ...range } }] };
    };
    const { chat, events } = converse(
      [calling("long"), read({ length: 69 }), read({ offset: 65, length: 20 }), "Done"],
      {
        tools: [simple("long", () => long)],
        limits: { maxRenderedChars: 99 },
        install: (agent) => agent.use(readBack()),
      },
    );
    await chat.userMessage("Go");
    expect(JSON.stringify(chat.log())).toMatch(/4111-1111-\\n\[cut.*\\n1111-9876/);
    await chat.redact({ text: SECRET });
    expect(JSON.stringify(descsOf(chat.log(), "PostToolCall"))).not.toMatch(/x4111|9876y/);
  });

  test("goes from a large file in another charset, and frees its room", async () => {
    const { chat, model } = converse(() => "Done", { limits: { maxTotalFileBytes: 1_000_000 } });
    const data = Buffer.from(`\ufeff${"z".repeat(262_140)}${SECRET}${"z".repeat(10_000)}`, "utf16le");
    const file = await chat.upload({ mediaType: "text/csv", name: "big.csv", data });
    await chat.append([{ role: "user", content: "", attachments: [file] }]);
    expect(await chat.redact({ text: SECRET })).toEqual({ found: true });
    await expect(chat.readFile(file)).rejects.toMatchObject({ code: "not_found" });
    await chat.userMessage("And now?");
    const [stand] = model.requests[0].messages[0].attachments;
    expect([stand.name, await (await chat.readFile(stand)).text()]).toEqual(["big.csv", "[redacted]"]);
    await chat.upload({ mediaType: "text/csv", data });
  });

  test.each([{ text: SECRET }, { messageId: "m1" }])("%j leaves no digest of a request that failed", async (what) => {
    const { chat } = converse([], {
      install: (agent) =>
        agent.onBeforeModelInvocation(({ config }) => ({
          messages: [{ role: "system", content: "Be brief." }, ...config.messages],
        })),
    });
    await chat.userMessage({ id: "m1", content: SECRET });
    await chat.redact(what);
    const digests = descsOf(chat.log(), "RequestUnanswered").map(({ edited }) => edited);
    expect(new Set(digests)).toEqual(new Set(["[redacted]"]));
  });

  test("takes with it every digest that could give it away, and no other", async () => {
    const { chat, model } = converse([calling("pay"), "Paid", "Hi", "Fine"], {
      tools: [simple("pay", () => "ok", { needsApproval: true })],
      install(agent) {
        agent.onUserMessage(({ message }) => ({ content: message.content.replace(SECRET, "***") }));
        agent.onBeforeModelInvocation(({ config }) => ({
          messages: [{ role: "system", content: SECRET }, ...config.messages],
        }));
      },
    });
    const [call] = (await chat.userMessage({ id: "plain", content: "Pay" })).pendingCalls;
    await chat.answer(call.id, { approved: true });
    await chat.userMessage({ id: "masked", content: SECRET });
    await chat.redact({ text: SECRET });
    const log = chat.log();
    expect(descsOf(log, "MessageQueued").map(({ digest }) => digest === "[redacted]")).toEqual([false, true]);
    expect(new Set(descsOf(log, "AssistantMessage").map(({ edited }) => edited))).toEqual(new Set(["[redacted]"]));
    await expect(chat.send({ id: "plain", content: "Other" })).rejects.toMatchObject({ code: "conflict" });
    expect(await chat.answer(call.id, { approved: true })).toMatchObject({ content: "Paid" });
    for (const content of [SECRET, "A guess"])
      expect(await chat.send({ id: "masked", content })).toEqual({ turn: "masked" });
    expect([chat.log().length, model.requests.length]).toEqual([log.length, 3]);
  });

  test("takes a provider's opaque state with it, from its first occurrence on", async () => {
    const scripted = scriptedModel(() => "Hi");
    const generate = async (...args) => ({
      ...(await scripted.generate(...args)),
      providerState: { origin: "o", data: "x" },
    });
    const { chat } = converse([], { model: { ...scripted, generate } });
    for (const content of ["Before", SECRET, "After"]) await chat.userMessage(content);
    await chat.redact({ text: SECRET });
    expect(descsOf(chat.log(), "AssistantMessage").map(({ providerState }) => providerState?.data)).toEqual([
      "x",
      undefined,
      undefined,
    ]);
  });

  test("stays in a fork, and in the source of one, with its sub-agents", async () => {
    const chat = testConversation(({ agent }) => {
      const model = scriptedModel(
        agent ? ["Done"] : [{ toolCalls: [{ name: "ask", arguments: { task: SECRET } }] }, "Ok"],
      );
      return new Agent({ model, tools: [agentTool({ name: "ask", description: "", agent: "child" })] });
    });
    await chat.userMessage("Go");
    const [one, two] = [chat.conversation((await chat.fork()).id), chat.conversation((await chat.fork()).id)];
    const child = chat.conversation(descsOf(chat.log(), "ToolCallSuspended")[0].child);
    const holding = () => [chat, child, one, two].map((member) => holds(member.log(), SECRET));
    await one.redact({ text: SECRET });
    expect(holding()).toEqual([true, true, false, true]);
    await chat.redact({ text: SECRET });
    expect(holding()).toEqual([false, false, false, true]);
    await expect(child.redact({ text: SECRET })).rejects.toMatchObject({ code: "forbidden" });
    chat.close();
  });
});

describe("while work is under way", () => {
  test("a reply that is streaming is asked for again, however often, and whoever waits gets it", async () => {
    const { chat, model, events } = converse(({ messages }) => {
      if (!/secret/.test(messages[0].content)) return "Clean";
      async function* content() {
        yield messages[0].content;
        await never;
      }
      return { content: content() };
    });
    const secrets = Array.from({ length: 8 }, (_, n) => `secret-${n}`);
    const result = chat.userMessage(secrets.join());
    for (const [index, text] of secrets.entries()) {
      await vi.waitUntil(() => descsOf(events, "AssistantMessageDelta").length > index, { interval: 1 });
      await chat.redact({ text });
    }
    expect(await result).toMatchObject({ reason: "completed", content: "Clean" });
    expectGone([chat.log(), model.requests.at(-1).messages], "secret-");
    expect((await replay(chat.log(), (stand) => new Agent({ model: stand }))).divergences).toEqual([]);
  });

  test("a text is found in the end of a reply that is still buffered", async () => {
    const review = gate();
    const { chat, events } = converse([`It is ${SECRET}`, "Clean"], {
      limits: { deltaMergeMs: 60_000 },
      install: (agent) => agent.onAiMessage(() => review.pass()),
    });
    const result = chat.userMessage("Hi");
    await review.reached;
    await chat.redact({ text: SECRET });
    review.open();
    expect(await result).toMatchObject({ content: "Clean" });
    expectGone([chat.log(), events.slice(events.findIndex(({ desc }) => desc.type === "Redacted"))], SECRET);
  });

  test("a follower that has not yet taken its events gets them redacted, and none of the dropped reply", async () => {
    const model = scriptedModel([stalling(SECRET), "Clean"]);
    const loadAgent = (conversation) => attach(new Agent({ model }), conversation);
    const place = new InMemory({ owner: "o", conversationId: "c", loadAgent });
    const chat = new Verbs(localLink(() => place.conversation));
    const { log } = place.conversation;
    const early = new Follower(log, {});
    const result = chat.userMessage(SECRET);
    await vi.waitUntil(() => log.feed.reply?.deltas.length);
    await chat.redact({ text: SECRET });
    const frames = [...new Follower(log, { after: log.feed.seq }).take(), ...early.take()];
    await result;
    expect(frames.map(({ event }) => event.desc.type)).toEqual(expect.arrayContaining(["UserMessage", "Redacted"]));
    expectGone(frames, SECRET);
  });

  test("a tool that is running is aborted, and what it then gives is not stored", async () => {
    const running = gate();
    let signal: AbortSignal;
    const handler = async (context) => {
      signal = context.signal;
      context.getStore(notes).set(SECRET);
      await running.pass();
      return SECRET;
    };
    const { chat } = converse([calling("pay"), "Done"], { tools: [simple("pay", handler)], stores: [notes] });
    const result = chat.userMessage(SECRET);
    await running.reached;
    await chat.redact({ text: SECRET });
    running.open();
    expect([signal.aborted, (await result).reason]).toEqual([true, "completed"]);
    expect(descsOf(chat.log(), "PostToolCall")).toMatchObject([{ code: "outcome_unknown" }]);
    expectGone(chat.log(), SECRET);
  });

  test("a turn in a conversation that does not hold the text is left alone", async () => {
    const running = gate();
    const { chat } = converse([calling("pay"), "Done"], {
      tools: [simple("pay", () => running.pass().then(() => "Paid"))],
    });
    const result = chat.userMessage("Pay");
    await running.reached;
    await chat.redact({ text: SECRET });
    running.open();
    await result;
    expect(await contents(chat)).toEqual(["Pay", "", "Paid", "Done"]);
  });

  test("calls that wait, jobs and schedules go on", async () => {
    const schema = z.object({ card: z.string() });
    const tools = [
      tool({ name: "job", description: "", schema, handler: (_, context) => context.suspend() }),
      tool({ name: "pay", description: "", schema, needsApproval: true, handler: ({ card }) => card }),
    ];
    const call = (name) => ({ toolCalls: [{ name, arguments: { card: `${SECRET} ${name}-card` } }] });
    const { chat } = converse([call("job"), call("pay"), "Done", "Later"], { tools });
    await chat.send({ content: SECRET, at: Date.now() + 60_000 });
    const result = chat.userMessage("Go");
    const [job] = await vi.waitUntil(
      async () => (await chat.state()).suspendedCalls.length && (await chat.state()).suspendedCalls,
    );
    await chat.redact({ text: SECRET });
    await chat.report(job.id, { result: "Ready" });
    const [pending] = (await result).pendingCalls;
    await chat.redact({ text: SECRET });
    await chat.answer(pending.id, { approved: true });
    await chat.advanceTime(60_000);
    expect(await contents(chat)).toEqual(["Go", "", "Ready", "", "[redacted] pay-card", "Done", "[redacted]", "Later"]);
    expect(descsOf(chat.log(), "StepRetried")).toEqual([]);
  });

  test("a title that is being written does not bring the text back", async () => {
    const writing = gate();
    const titles = scriptedModel(() => writing.pass().then(() => `On ${SECRET}`));
    const { chat } = converse(["Hi"], { install: (agent) => agent.use(titleWith(titles)) });
    await chat.userMessage(SECRET);
    await writing.reached;
    await chat.redact({ text: SECRET });
    writing.open();
    await chat.advanceTime();
    expect((await chat.state()).title).toBe("On [redacted]");
  });

  test("onTurnEnd can redact, on an Agent by itself", async () => {
    const agent = new Agent({ model: scriptedModel([SECRET]) });
    agent.onTurnEnd(() => agent.redact({ text: SECRET }));
    await agent.userMessage("Tell me");
    expect(await contents(agent)).toEqual(["Tell me", "[redacted]"]);
  });
});

describe("a message", () => {
  test("loses its text, meta and files in each version, for its author or an admin", async () => {
    const { chat, model } = converse(() => "Noted");
    const file = await chat.as(ann).upload({ mediaType: "image/png", name: SECRET, data: new Uint8Array([1]) });
    const message = { id: "m", content: SECRET.repeat(400), meta: { SECRET }, attachments: [file] };
    await chat.as(ann).userMessage(message);
    await chat.as(ann).regenerate({ messageId: "m", content: `Edited ${SECRET}` });
    await chat.as(bob).userMessage("Later");
    const digests = chat.log().flatMap(({ desc }) => desc.digest ?? []);

    await expect(chat.as(bob).redact({ messageId: "m" })).rejects.toMatchObject({ code: "forbidden" });
    await expect(chat.redact({ messageId: "other" })).rejects.toMatchObject({ code: "not_found" });
    for (const asker of [chat.as(ann), chat]) await asker.redact({ messageId: "m" });
    expectGone(chat.log(), SECRET);
    expect(chat.log().flatMap(({ desc }) => desc.digest ?? [])).toEqual(["[redacted]", "[redacted]", digests[2]]);
    expect(await contents(chat)).toEqual(["[redacted]", "Noted", "Later", "Noted"]);
    await expect(chat.readFile(file)).rejects.toMatchObject({ code: "not_found" });
    expect(await chat.as(ann).userMessage(message)).toMatchObject({ turn: "m" });
    expect(model.requests).toHaveLength(3);
    await chat.regenerate({ messageId: "m" });
    expect(model.requests[3].messages).toEqual([{ role: "user", content: "[redacted]" }]);
  });

  test("leaves a file that another message has too", async () => {
    const { chat } = converse(() => "Noted");
    const file = await chat.as(ann).upload(textFile("Ann's"));
    await chat.as(ann).userMessage({ content: "Mine", attachments: [file] });
    await chat.as(bob).userMessage({ id: "m", content: "Hers", attachments: [file] });
    await chat.as(bob).redact({ messageId: "m" });
    expect(await (await chat.readFile(file)).text()).toBe("Ann's");
  });

  test("that recurs takes its runs with it", async () => {
    const { chat } = converse(() => "Noted");
    await chat.send({ id: "hourly", content: SECRET, cron: "0 * * * *" });
    await chat.advanceTime(2 * 3_600_000);
    await chat.redact({ messageId: "hourly" });
    expectGone(chat.log(), SECRET);
    expect((await chat.state()).queued).toMatchObject([{ id: "hourly", content: "[redacted]" }]);
  });

  test("can be a reply or a result, for an admin", async () => {
    const { chat } = converse([calling("ask"), { content: `{"a":"${SECRET}"}`, reasoning: SECRET }], {
      tools: [simple("ask", "dynamic")],
      output: z.object({ a: z.string() }),
    });
    const [call] = (await chat.as(ann).userMessage("Go")).pendingCalls;
    await chat.answer(call.id, { result: SECRET });
    for (const { id } of (await chat.state()).messages.slice(2)) {
      await expect(chat.as(ann).redact({ messageId: id })).rejects.toMatchObject({ code: "forbidden" });
      await chat.redact({ messageId: id });
    }
    expectGone(chat.log(), SECRET);
    expect(await contents(chat)).toEqual(["Go", "", "[redacted]", "[redacted]"]);
  });
});

test("an import, an answer or a report that is sent again after a redaction is a repeat", async () => {
  const tools = [simple("ask", "dynamic"), simple("job", (context) => context.suspend())];
  const { chat } = converse([calling("ask"), calling("job"), "Done"], { tools });
  const imported = [{ id: "old", role: "user", content: SECRET }];
  await chat.append(imported);
  const [call] = (await chat.userMessage("Go")).pendingCalls;
  const { turn } = await chat.sendAnswer(call.id, { result: SECRET });
  const job = await vi.waitUntil(async () => (await chat.state()).suspendedCalls[0]);
  await chat.report(job.id, { result: SECRET });
  await chat.result(turn);
  await chat.redact({ text: SECRET });
  const before = chat.log();
  await chat.append(imported);
  expect(await chat.sendAnswer(call.id, { result: SECRET })).toEqual({ turn });
  await chat.report(job.id, { result: SECRET });
  expect(chat.log()).toEqual(before);
});
