// One script with reads, side effects, two rounds of approvals and a file, with a crash at each commit in turn.
import { Agent, tool } from "turnlog";
import { scripts } from "turnlog/scripts";
import { checkLog } from "turnlog/testing";
import { expect, test, vi } from "vitest";
import { attach } from "../../src/agent/agent.ts";
import { Verbs } from "../../src/agent/verbs.ts";
import { sleep } from "../../src/common/async.ts";
import { InMemory, localLink } from "../../src/hosts/memory/in-memory.ts";
import { MemoryFiles } from "../../src/hosts/memory/memory-files.ts";
import { type Commit, MemoryJournal } from "../../src/kernel/log/journal.ts";
import { sized } from "../support/long.ts";
import { approvals, scriptRunner, shopTools } from "./support.ts";

const CODE = `const settle = (call) => call.then(() => "done", (error) => error.code);
  const outcomes = {};
  const effect = async (name, id) => { outcomes[name + " " + id] = await settle(tools[name]({ id, at: Date.now(), random: Math.random() })); };
  await files.write("report.txt", "made");
  await Promise.all([1, 2, 3, 4].map(async (id) => effect((await tools.get({ id })).late ? "refund" : "note", id)));
  const picked = await tools.pick();
  await effect("refund", picked);
  return outcomes;`;

const CRASHES = ["before the write", "after the write", "unconfirmed"];

/** The process dies at commit `at`. If that is "unconfirmed", the process first runs on, and loses all it writes meanwhile. */
async function play(at: number, crash?: string) {
  let commits = 0;
  let [stored, isDying] = [new MemoryJournal(), false];
  const kept: Commit[] = [];
  const restart = () => {
    [stored, isDying] = [new MemoryJournal(), false];
    for (const commit of kept) stored.append(commit);
    host.restart();
  };
  const journal = {
    append(commit: Commit) {
      const isFatal = commits++ === at;
      isDying ||= isFatal;
      if (!isDying || crash === "after the write") kept.push(commit);
      stored.append(commit);
      if (isFatal) setTimeout(restart, crash === "unconfirmed" ? 30 : 0);
      if (isFatal && crash !== "unconfirmed") throw new Error("Crashed");
    },
    sync: () => (isDying ? sleep(30).then(() => Promise.reject(new Error("Crashed"))) : stored.sync()),
    commitAt: (seq) => stored.commitAt(seq),
    find: (key) => stored.find(key),
    snapshot: () => stored.snapshot(),
  };
  const ran: string[] = [];
  const tools = [...shopTools(ran), tool({ name: "pick", description: "", handler: "dynamic" })];
  const loadAgent = (conversation) => attach(new Agent({ model: scriptRunner(), tools }).use(scripts()), conversation);
  const host = new InMemory({ owner: "o", conversationId: `c${at}`, loadAgent }, { journal, files: new MemoryFiles() });
  const chat = new Verbs(localLink(() => host.conversation));
  const retried = async (request) => {
    for (let tries = 0; ; tries++) {
      const outcome = await request().catch((error) => (tries < 50 ? undefined : Promise.reject(error)));
      if (outcome) return outcome;
      await sleep(2);
    }
  };

  const answered: string[] = [];
  let result = await retried(() => chat.userMessage({ id: "m", content: CODE }));
  while (result.reason === "waiting") {
    const [{ id, kind }] = result.pendingCalls;
    const answers = kind === "dynamic" ? { [id]: { result: 5 } } : approvals(result.pendingCalls);
    answered.push(...result.pendingCalls.map(({ name, arguments: text }) => `${name} ${JSON.parse(text).id ?? ""}`));
    result = await retried(() => chat.answerAll(answers));
  }
  await retried(() => chat.state());
  checkLog(await retried(() => Array.fromAsync(chat.export({ private: true }))));
  host.conversation.close(new Error("Over"));
  return { commits, ran, answered, result };
}

test("a crash at any commit repeats no side effect, loses no answer and attaches one file", async () => {
  vi.spyOn(console, "error").mockImplementation(() => {});
  const { commits, result } = await play(-1);
  const effects = ["note 1", "note 3", "refund 2", "refund 4", "refund 5"];
  expect(JSON.parse(result.content)).toEqual(Object.fromEntries(effects.map((effect) => [effect, "done"])));
  expect(commits).toBeGreaterThan(10);

  for (let at = 0; at < commits; at += sized(11, 1)) {
    for (const kind of CRASHES) {
      const { ran, answered, result } = await play(at, kind);
      const crash = `commit ${at}, ${kind}, ${result.content}`;
      expect(answered.toSorted(), crash).toEqual(["pick ", "refund 2", "refund 4", "refund 5"]);
      expect(result.attachments, crash).toHaveLength(1);
      const outcomes = JSON.parse(result.content);
      expect(Object.keys(outcomes).sort(), crash).toEqual(effects);
      for (const effect of effects) {
        const times = ran.filter((call) => call === effect).length;
        expect(["done 1", "outcome_unknown 0", "outcome_unknown 1"], crash).toContain(`${outcomes[effect]} ${times}`);
      }
      expect(Object.values(outcomes).filter((outcome) => outcome !== "done").length, crash).toBeLessThan(3);
    }
  }
});
