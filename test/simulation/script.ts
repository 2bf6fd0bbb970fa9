import * as fc from "fast-check";
import { HOOK_METHODS } from "../../src/kernel/definition/hooks.ts";

const delayMs = fc.constantFrom(0, 0, 1, 7, 20, 90);

const action = fc.record({
  kind: fc.constantFrom(
    ...["send", "send", "send", "send", "duplicate", "steer", "steer", "notice", "schedule"],
    ...["cancel", "cancelOne", "answer", "answer", "answer", "regenerate", "edit", "step"],
    ...["put", "put", "erase", "notice", "regenerate"],
  ),
  /** The longest finds the conversation at rest, as going back needs. */
  afterMs: fc.oneof(delayMs, delayMs, fc.constant(1_000)),
  /** Picks the message or call that the action is about. */
  pick: fc.nat(5),
  user: fc.constantFrom("owner", "owner", "member"),
});

const toolName = fc.constantFrom(
  "read",
  "read",
  "write",
  "write",
  "repeatable",
  "guarded",
  "dynamic",
  "throws",
  "later",
  "save",
  "save",
  "unknown",
);

const reply = fc.record({
  calls: fc.oneof(fc.constant([]), fc.array(toolName, { minLength: 1, maxLength: 3 })),
  fault: fc.constantFrom("", "", "", "", "", "", "", "retryable", "fatal", "overflow", "empty"),
  delayMs,
});

const hookFault = fc.record({
  hook: fc.constantFrom(...Object.keys(HOOK_METHODS)),
  nth: fc.nat(3),
  does: fc.constantFrom("throw", "stop", "stopSync"),
});

/** What clients, the provider and user code do. Replies are used in a cycle. */
const common = {
  actions: fc.array(action, { minLength: 2, maxLength: 9, size: "max" }),
  replies: fc.array(reply, { minLength: 2, maxLength: 5 }),
  hookFaults: fc.array(hookFault, { maxLength: 2 }),
  hookDelayMs: fc.constantFrom(0, 0, 3),
  contextWindow: fc.constantFrom(100_000, 500),
  /** Whether clients send a request again after a crash. If not, only the alarm can wake the conversation. */
  retries: fc.constantFrom(true, true, false),
  /** The provider refuses any request that has this message, if there is one. */
  refusedMessage: fc.nat(8),
  snapshotEvery: fc.integer({ min: 1, max: 6 }),
  metered: fc.constantFrom(false, false, true),
};

export const scripts = fc.record(common);

const familyAction = fc
  .tuple(
    action,
    fc.constantFrom(
      ...[
        "send",
        "send",
        "report",
        "report",
        "answer",
        "answer",
        "cancel",
        "cancelCall",
        "erase",
        "regenerate",
        "steer",
      ],
    ),
  )
  .map(([fields, kind]) => ({ ...fields, kind }));
const familyCalls = fc.array(fc.constantFrom("job", "lateJob", "child", "child", "lateChild", "write", "guarded"), {
  minLength: 1,
  maxLength: 2,
});

/** The same with jobs and sub-agents. `mishaps` is what befalls each message between conversations, in order. */
export const familyScripts = fc.record({
  ...common,
  actions: fc
    .tuple(action, fc.array(familyAction, { minLength: 1, maxLength: 4, size: "max" }))
    .map(([first, rest]) => [{ ...first, kind: "send" }, ...rest]),
  replies: familyCalls.map((calls) => [calls, [], []].map((made) => ({ calls: made, fault: "", delayMs: 1 }))),
  childCalls: fc.oneof(fc.constant([]), familyCalls),
  mishaps: fc.array(fc.constantFrom("", "", "", "lost", "unanswered", "again", "overtaken", "slow"), {
    maxLength: 12,
    size: "max",
  }),
  metered: fc.boolean(),
  refusedMessage: fc.constant(-1),
  contextWindow: fc.constant(100_000),
});

const nestedCall = fc.constantFrom(
  ...["read", "read", "save", "write", "write", "repeatable", "guarded", "guarded", "dynamic", "throws", "question"],
  ...["inner", "job", "lateJob", "child"],
);

/** The same with a handler that runs `chains` of nested calls side by side, and waits for all of them or for the first. */
export const nestedScripts = fc
  .record({
    family: familyScripts,
    calls: fc.constantFrom(["nest"], ["nest"], ["nest", "guarded"], ["write", "nest", "nest"]),
    chains: fc.array(fc.array(nestedCall, { minLength: 1, maxLength: 3 }), { minLength: 1, maxLength: 3 }),
    waitsFor: fc.constantFrom("all", "all", "all", "race"),
    answers: fc.array(fc.tuple(action, fc.constantFrom("answer", "answerAll", "report")), {
      minLength: 3,
      maxLength: 4,
    }),
  })
  .map(({ family, calls, answers, ...nesting }) => {
    const [first, ...rest] = family.actions;
    const answering = answers.map(([fields, kind]) => ({ ...fields, kind, afterMs: 20 + fields.afterMs }));
    const replies = [calls, [], []].map((made) => ({ calls: made, fault: "", delayMs: 1 }));
    return { ...family, ...nesting, replies, actions: [first, ...answering, ...rest.slice(0, 2)] };
  });

export type Script = typeof nestedScripts extends fc.Arbitrary<infer Value> ? Value : never;
