// A server's task. The call waits for it as for a job, which the alarm polls, and wakes to ask the task's questions.

import { type CallToolResult, INTERNAL_ERROR, isCallToolResult } from "@modelcontextprotocol/client";
import type { CreateTaskResult, DetailedTask } from "@modelcontextprotocol/client/ext/tasks";
import * as z from "zod";
import type { Json } from "../common/json.ts";
import { MCP_LIMITS } from "../common/limits.ts";
import { cutWithMark } from "../common/text.ts";
import type { Polled } from "../features/polling/index.ts";
import { internalsOf } from "../kernel/calls/internals.ts";
import type { CallContext, Context, ToolContext } from "../kernel/definition/context.ts";
import { store } from "../kernel/definition/store.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { MAY_HAVE_HAPPENED } from "../kernel/ending.ts";
import type { Channel } from "./channel.ts";
import { type Connection, httpStatusOf } from "./connection.ts";
import { type Answers, askAll, questionsOf, type ServerQuestion } from "./questions.ts";
import { repairResult } from "./repair.ts";
import { ResponseTooLarge } from "./response-limit.ts";
import { step } from "./steps.ts";
import { isRefusal } from "./transport.ts";

const DEFAULT_POLL_MS = 5_000;
/** A task that has run for a minute is polled at most every three seconds, and so on. */
const POLLS_PER_AGE = 20;
const FAILED_POLL_MS = 10_000;
const MAX_TASK_ID_CHARS = 4_096;
const MAX_STATUS_CHARS = 1_000;

const TaskHandle = z.object({
  taskId: z.string(),
  startedAt: z.number(),
  pollIntervalMs: z.number(),
  origin: z.string().optional(),
});
export type TaskHandle = z.infer<typeof TaskHandle>;

/** The server's id for the task of each open call. `onCancel` gets the stores even after an erasure. */
export const openTasks = store<Record<string, string>>({ name: "mcp-tasks", initial: {} });

type Status = { kind: "working" } | { kind: "asking"; questions: ServerQuestion[] } | { kind: "ended" };

export function handleOf(
  { server }: Connection,
  { taskId, pollIntervalMs = DEFAULT_POLL_MS }: CreateTaskResult,
): TaskHandle {
  if (taskId.length > MAX_TASK_ID_CHARS)
    throw new ToolError(`The tool's server gave no usable task. ${MAY_HAVE_HAPPENED}`);
  return { taskId, startedAt: Date.now(), pollIntervalMs, ...(server.isFromUser && { origin: server.url.origin }) };
}

/** Waits for the task's result. Every request here is safe to send twice, so a restart may come at any point. */
export async function followTask(
  connection: Connection,
  handle: TaskHandle,
  context: ToolContext,
): Promise<CallToolResult> {
  context.getStore(openTasks).update((tasks) => ({ ...tasks, [taskKey(connection, context)]: handle.taskId }));
  const task = await waitForEnd(connection, handle, context).catch((error: unknown) => {
    if (!(error instanceof ToolError)) throw error;
    // The task may still be running. With one of these codes, `onCancel` runs and stops it.
    throw new ToolError(error.message, { code: error.code === "failed" ? "outcome_unknown" : error.code });
  });
  forget(connection, context);
  if (task.status === "failed") throw new ToolError(connection.describe(task.error.message, "model"));
  if (task.status !== "completed") throw new ToolError(`The tool's server cancelled the task. ${MAY_HAVE_HAPPENED}`);
  const result = { content: [], ...repairResult(task.result) };
  if (!isCallToolResult(result)) throw new ToolError("The task has finished, but its result is not valid.");
  return result;
}

async function waitForEnd(connection: Connection, handle: TaskHandle, context: ToolContext): Promise<DetailedTask> {
  const { taskId } = handle;
  /** Resolves with `undefined` if the server cannot answer now. The next poll then leads here again. */
  const send = <T>(work: Request<T>): Promise<T | undefined> =>
    request(connection, context, work).catch((error: unknown) => {
      context.signal.throwIfAborted();
      if (connection.needsSignIn(error)) throw error;
      if (!isLasting(error)) return undefined;
      if (error instanceof ResponseTooLarge)
        throw new ToolError(`The task's result could not be read. ${error.message} ${MAY_HAVE_HAPPENED}`);
      const cause = isRefusal(error) ? ` ${connection.describe(error, "model")}` : "";
      throw new ToolError(`The tool's server no longer gives access to the task.${cause} ${MAY_HAVE_HAPPENED}`);
    });
  const answers: Answers = {};
  for (let round = 0; round <= MCP_LIMITS.maxRounds; round++) {
    await internalsOf(context).waitForPoll(handle, delayOf(handle));
    let task: DetailedTask | undefined;
    const status = await step(connection, context, `task:${round}`, async (): Promise<Status> => {
      task = await send(({ tasks }, options) => tasks.get(taskId, options));
      if (!task || task.status === "working") return { kind: "working" };
      return task.status === "input_required"
        ? { kind: "asking", questions: questionsOf(task.inputRequests) }
        : { kind: "ended" };
    });
    if (status.kind === "ended" && task) return task;
    if (status.kind !== "asking") continue;
    // A question is still listed if its answer did not reach the server. It is not put to the user again.
    const keys = status.questions.map(({ key }) => key);
    Object.assign(
      answers,
      await askAll(
        context,
        status.questions.filter(({ key }) => !Object.hasOwn(answers, key)),
      ),
    );
    const responses = Object.fromEntries(Object.entries(answers).filter(([key]) => keys.includes(key)));
    await step(connection, context, `update:${round}`, async () => {
      await send(({ tasks }, options) => tasks.update(taskId, responses, options));
      return null;
    });
  }
  throw new ToolError(`The task was stopped, because it needed over ${MCP_LIMITS.maxRounds} rounds of input.`);
}

/** One poll, outside the turn. It wakes the call's handler for anything but a task that is still working. */
export async function pollTask(connection: Connection, state: Json, context: Context): Promise<Polled> {
  const handle = TaskHandle.parse(state);
  if (handle.origin && handle.origin !== connection.server.url.origin) return "ready";
  try {
    const task = await request(connection, context, ({ tasks }, options) => tasks.get(handle.taskId, options));
    if (task.status !== "working") return "ready";
    const { statusMessage, pollIntervalMs = handle.pollIntervalMs } = task;
    const progress = statusMessage ? { message: cutWithMark(statusMessage, MAX_STATUS_CHARS) } : undefined;
    return { delayMs: delayOf({ ...handle, pollIntervalMs }), progress };
  } catch (error) {
    if (connection.needsSignIn(error) || isLasting(error)) return "ready";
    connection.report("mcp_unavailable", { cause: connection.describe(error) });
    return { delayMs: Math.max(FAILED_POLL_MS, delayOf(handle)) };
  }
}

/** Cancels the call's task, if it has one. This throws if the server cannot be reached, and is then tried again. */
export async function cancelTask(connection: Connection, context: CallContext): Promise<void> {
  const taskId = context.getStore(openTasks).get()[taskKey(connection, context)];
  if (taskId === undefined) return;
  await request(connection, context, ({ tasks }, options) => tasks.cancel(taskId, options)).catch((error: unknown) => {
    if (!isRefusal(error) || !isLasting(error)) throw new Error(connection.describe(error));
  });
  forget(connection, context);
}

/** In a user's list, another server may come to have the tool's name. That server must not be sent the task's id. */
function taskKey({ server }: Connection, { toolCallId }: CallContext): string {
  return server.isFromUser ? `${toolCallId} ${server.url.origin}` : toolCallId;
}

function forget(connection: Connection, context: CallContext): void {
  context.getStore(openTasks).update(({ [taskKey(connection, context)]: _ended, ...others }) => others);
}

type Request<T> = (channel: Channel, options: { signal: AbortSignal; timeout: number }) => Promise<T>;

function request<T>(connection: Connection, { signal }: Context, work: Request<T>): Promise<T> {
  return connection.request(signal, (channel) =>
    work(channel, { signal, timeout: connection.server.connectTimeoutMs }),
  );
}

/** Whether asking again would fail in the same way. */
function isLasting(error: unknown): boolean {
  if (error instanceof ResponseTooLarge) return true;
  if (isRefusal(error)) return error.code !== INTERNAL_ERROR;
  return [401, 403].includes(httpStatusOf(error));
}

function delayOf({ startedAt, pollIntervalMs }: TaskHandle): number {
  const { minPollMs, maxPollMs } = MCP_LIMITS;
  return Math.min(Math.max(minPollMs, pollIntervalMs, (Date.now() - startedAt) / POLLS_PER_AGE), maxPollMs);
}
