// Answering a call that waits.
import { abortable, inTime } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { digest } from "../common/json.ts";
import type { AnswerInput } from "../events/inputs.ts";
import type { Desc } from "../events/schema.ts";
import type { User } from "../events/values.ts";
import { callKey, eventsAfter, turnKey } from "../log/history.ts";
import type { Log } from "../log/log.ts";
import type { Receipt } from "../log/pages.ts";
import { pendingCallsOf } from "../log/pages.ts";
import { assertUnused } from "./admissions.ts";
import type { Runner } from "./runner.ts";
import { parseParams } from "./turn/call-plan.ts";
import { Phase } from "./turn/phase.ts";
import { Scope } from "./turn/scope.ts";

export function answer(runner: Runner, toolCallId: string, input: AnswerInput, user: User): Promise<Receipt> {
  // A cancel does not name an answer. It closes the call, and then the answer has nothing to wait for.
  const closed = Promise.withResolvers<void>();
  const admission = { id: "", due: false, cancelled: false, callsClosed: closed.resolve };
  return runner.admissions.run(admission, "turn", () => admit(runner, toolCallId, input, user, closed.promise));
}

async function admit(
  runner: Runner,
  toolCallId: string,
  { id, ...given }: AnswerInput,
  user: User,
  closed: Promise<void>,
): Promise<Receipt> {
  const { log } = runner;
  const answerDigest = await digest(given);
  const call = log.state.calls.find(({ toolCall }) => toolCall.id === toolCallId);
  // An approved dynamic call waits again, for its result.
  const pending = call?.approval?.digest === answerDigest ? undefined : call?.pending;
  if (pending) {
    const checked = Promise.race([checkAnswer(runner, pending, given, user), closed]);
    await inTime(abortable(checked, log.closed), runner.limits.admissionTimeoutMs, "Checking the answer");
  }
  log.closed.throwIfAborted();
  const { waiting } = log.state;
  // A cancel may have closed the call while user code ran.
  if (!waiting || !pending || call?.pending !== pending) return repeated(log, toolCallId, answerDigest);

  const answered = { type: "ToolCallAnswered", toolCallId, ...given, by: user.id, digest: answerDigest } as const;
  if (pendingCallsOf(log.state).length > 1) {
    log.stage(answered);
    return { turn: waiting.id, pendingCalls: pendingCallsOf(log.state) };
  }
  const turn = id ?? crypto.randomUUID();
  assertUnused(log, turn);
  log.stage(answered, { turn, key: turnKey(turn) });
  log.stage({ type: "PreConversation", trigger: "answers", continues: waiting.id, user: waiting.user }, { turn });
  runner.launch();
  return { turn };
}

async function checkAnswer(
  runner: Runner,
  { toolCall, kind }: Desc<"ToolCallPending">,
  given: AnswerInput,
  user: User,
): Promise<void> {
  const agent = await runner.loadAgent();
  const { waiting, lastReplyStep } = runner.log.state;
  // The tools are those of the user who asked, whoever answers.
  const scope = new Scope(runner, waiting?.id ?? "", waiting?.user);
  scope.step = lastReplyStep;
  const tools = await agent.tools(new Phase(scope).context).finally(() => scope.close());
  const tool = tools.get(toolCall.name);
  const params = tool && (await parseParams(tool, toolCall.arguments)).params;
  if (!tool || !params)
    throw new TurnlogError(
      "conflict",
      `The agent no longer has the tool "${toolCall.name}" as it was called. Cancel the turn.`,
    );

  const allowed = async (checked: unknown): Promise<void> => {
    if (tool.canAnswer ? await tool.canAnswer(user, checked) : user.id === runner.host.owner) return;
    throw new TurnlogError("forbidden", "This user may not answer this call.");
  };
  await allowed(params);
  if ((kind === "approval") !== (given.approved !== undefined)) {
    const expected = kind === "approval" ? "an approval: send `approved`" : "a result: send `result` or `error`";
    throw new TurnlogError("invalid_request", `This call waits for ${expected}.`);
  }
  if (!given.params) return;
  if (!tool.editable) throw new TurnlogError("invalid_request", `params: the tool "${tool.name}" is not editable.`);
  const edited = await parseParams(tool, JSON.stringify(given.params));
  if (!edited.params) throw new TurnlogError("invalid_request", `params: ${edited.problem}`);
  await allowed(edited.params);
}

/** For a call that no longer waits: the same answer again attaches to what it led to, and any other is refused. */
function repeated(log: Log, toolCallId: string, answerDigest: string): Receipt {
  const seq = log.find(callKey(toolCallId));
  if (seq === undefined)
    throw new TurnlogError("not_found", "toolCallId: no call with this id has waited for an answer.");
  void log.commit();
  let same = false;
  for (const { desc, turn } of eventsAfter(log.journal, seq)) {
    if (desc.type === "ToolCallAnswered" && desc.toolCallId === toolCallId) {
      same = desc.digest === answerDigest;
      if (!same) throw new TurnlogError("conflict", "This call already has another answer.");
    }
    if (same && desc.type === "PreConversation" && turn !== undefined) return { turn };
    if (desc.type === "PostToolCall" && desc.toolCall.id === toolCallId) break;
  }
  const { waiting, calls } = log.state;
  if (waiting && calls.some(({ toolCall }) => toolCall.id === toolCallId))
    return { turn: waiting.id, pendingCalls: pendingCallsOf(log.state) };
  throw new TurnlogError("conflict", "This call was closed before it could run.");
}
