import { abortable, inTime } from "../common/async.ts";
import { TurnlogError } from "../common/error.ts";
import { clone, toJson } from "../common/json.ts";
import type { UserMessage } from "../definition/context.ts";
import { saysSomething } from "../events/inputs.ts";
import { Payload, payloadChars, payloadOf, type User } from "../events/values.ts";
import type { Admission } from "./admissions.ts";
import type { Runner } from "./runner.ts";
import { budgetOf } from "./turn/budget.ts";
import { type Ending, failure } from "./turn/ending.ts";
import { Phase } from "./turn/phase.ts";
import { Scope, TurnEnded } from "./turn/scope.ts";

/** Any model has room for this much, so a short message is not counted twice. */
const ALWAYS_FITS_CHARS = 500;

/** A message that may be stored, with the phase to end when it is; or how its turn ends with none of it stored. */
export type Screened = { payload: Payload; phase: Phase; ending?: undefined } | { ending: Ending };

/** Puts a message through `onUserMessage`. It throws if the message is refused. */
export async function screen(
  runner: Runner,
  admission: Admission,
  message: UserMessage,
  user: User,
): Promise<Screened> {
  if (admission.cancelled) return { ending: { reason: "cancelled" } };
  const scope = new Scope(runner, admission.id, user, message);
  scope.admitting = true;
  const phase = new Phase(scope);
  admission.interrupt = () => scope.close(new TurnEnded("The turn was cancelled."));
  let checked: { payload: Payload; problem?: string };
  try {
    checked = await inTime(
      abortable(runHook(runner, phase, message), scope.signal),
      runner.limits.admissionTimeoutMs,
      "The admission",
    );
  } catch (error) {
    if (scope.halt) throw new TurnlogError("refused", scope.halt.detail ?? "The agent refused this message.");
    runner.log.closed.throwIfAborted();
    return { ending: admission.cancelled ? { reason: "cancelled" } : failure(error) };
  } finally {
    scope.close();
  }
  if (checked.problem) throw new TurnlogError("too_large", checked.problem);
  if (!saysSomething(checked.payload))
    throw new TurnlogError("refused", "content: nothing of this message is allowed.");
  scope.eventTurn = admission.id;
  return { payload: checked.payload, phase };
}

async function runHook(
  runner: Runner,
  phase: Phase,
  given: UserMessage,
): Promise<{ payload: Payload; problem?: string }> {
  const { hooks } = await runner.loadAgent();
  let payload = payloadOf(given);
  if (hooks.has("userMessage")) {
    const { message } = await hooks.run("userMessage", phase, { message: clone(given) }, (returned, fields) => {
      fields.message = { ...returned, id: given.id };
    });
    payload = payloadOf(Payload.parse(toJson(message)));
  }
  return { payload, problem: await sizeProblem(runner, phase, payload) };
}

export async function sizeProblem({ agent }: Runner, phase: Phase, payload: Payload): Promise<string | undefined> {
  const chars = payloadChars(payload);
  if (chars <= ALWAYS_FITS_CHARS && !payload.attachments) return undefined;
  if (chars > agent.limits.maxWindowChars)
    return `content: the message is over maxWindowChars (${agent.limits.maxWindowChars}).`;
  const budget = budgetOf(await agent.model(phase.context));
  const tokens = agent.tokensOf({ role: "user", ...payload });
  if (tokens <= budget) return undefined;
  return `content: the message has about ${tokens} tokens, and the model's context has room for ${budget}.`;
}
