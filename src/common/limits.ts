const MiB = 1024 * 1024;
export const DAY_MS = 24 * 60 * 60 * 1_000;

/** What one agent's conversations may hold. Change them with `new Agent({ limits })`. */
export const AGENT_LIMITS = {
  maxQueuedMessages: 100,
  maxQueuedBytes: 16 * MiB,
  /** Messages that `context.schedule` may queue, and background calls that follow from others, in a day, since someone last started a turn. */
  maxScheduledTurns: 10,
  maxStoreBytes: MiB,
  maxToolResultBytes: 8 * MiB,
  /** How much of a tool's result the model reads. */
  maxRenderedChars: 100_000,
  /** The model's window in memory. Past it the window is pruned, whatever its token count. */
  maxWindowChars: 12 * MiB,
  /** The files of one request. Past it the oldest are taken off, and no text. */
  maxWindowFileBytes: 20 * MiB,
  maxFileBytes: 25 * MiB,
  /** The files of one message or result together. */
  maxMessageFileBytes: 32 * MiB,
  maxTotalFileBytes: 1_024 * MiB,
  /** For one call of a hook, or of a function such as `instructions`. */
  hookTimeoutMs: 300_000,
  /** For the user code that takes in a message or an answer, which later ones wait behind. */
  admissionTimeoutMs: 60_000,
  /** For a tool that sets no `timeout`. */
  toolTimeoutMs: 600_000,
  /** For a suspended call whose tool sets no `timeout`. */
  suspendTimeoutMs: DAY_MS,
  /** Background calls at once, and sub-agents at work at once. */
  maxJobs: 100,
  maxChildren: 16,
  /** The least time between two runs of a `cron` message. */
  minCronIntervalMs: 60_000,
  /** The longest that a delta is held, to go out as one with those that follow it. */
  deltaMergeMs: 50,
  /** How often the model may correct a reply that does not match `output`. */
  maxOutputRepairs: 2,
  maxTurnEndAttempts: 12,
  /** The wait before the second attempt of `onTurnEnd`. It doubles each time. */
  turnEndRetryMs: 2_000,
  turnEndTimeoutMs: 60_000,
};
/** What one agent's conversations may hold, as `new Agent({ limits })` takes it. */
export type AgentLimits = typeof AGENT_LIMITS;

/** What a request may ask for. Change them with `createApp({ limits })`. */
export const HTTP_LIMITS = {
  maxBodyBytes: 8 * MiB,
  /** A body for `/ai-sdk` or `/ag-ui`, with the history that is read past. */
  maxHistoryBytes: 256 * MiB,
  maxJsonDepth: 64,
  /** The values in a body: objects, arrays, strings and the rest. They are counted before it is parsed. */
  maxJsonNodes: 500_000,
  maxIdChars: 128,
  /** Requests that wait for their own turn are counted apart, so that onlookers cannot lock a sender out. */
  maxFollowers: 100,
  /** Requests that wait for a turn that is scheduled, or queued behind calls that wait. */
  maxWaits: 200,
  /** For `auth`, and for `limit`. */
  accessTimeoutMs: 30_000,
  heartbeatMs: 15_000,
  /** A follower that takes nothing for this long is dropped. It resumes from its cursor. */
  stalledFollowerMs: 60_000,
};
/** What a request may ask for, as `createApp({ limits })` takes it. */
export type HttpLimits = typeof HTTP_LIMITS;

/** With an id of 128 characters, any owner of this length fits an object's name. */
export const MAX_OWNER_CHARS = 200;
/** Production refuses rows of 2 MB, and the local runtime does not. The margin is for a row's other columns. */
export const MAX_ROW_BYTES = 999_000;
/** A page of events ends with the commit that takes it past this, and one of messages with the turn. */
export const MAX_PAGE_CHARS = MiB;
/** The tools' results in a page of one long turn. Past it, older ones are left out. */
export const MAX_TURN_PAGE_CHARS = 16 * MiB;
/** Where a long run of events is split into commits, because a reader parses a whole one for any event of it. */
export const COMMIT_CHARS = MiB / 8;
export const MAX_PAGE_ITEMS = 1_000;
export const DEFAULT_PAGE_ITEMS = 50;
/**
 * What a follower may leave unread in memory. Past it, the follower reads from the log at its own pace, and misses only
 * live progress and the deltas of replies that have ended.
 */
export const MAX_UNREAD_CHARS = MiB;
/** How far back a message to regenerate from is looked for. */
export const MAX_REWIND_CHARS = 32 * MiB;
/** Nesting in a tool's result or a store's value. Far deeper, and copying it overflows the stack. */
export const MAX_VALUE_DEPTH = 256;
/** About what one value of parsed JSON takes in memory. */
export const NODE_BYTES = 64;

/** Values in a message's `meta`, and in an answer to a call. */
export const MAX_META_NODES = 10_000;
export const MAX_META_CHARS = MiB / 2;
export const MAX_ANSWER_NODES = 100_000;

export const MAX_ATTACHMENTS = 100;
/** The answers in one request of a frontend: far more than one reply makes. It bounds the look-ups that one request can cause. */
export const MAX_ANSWERS = 1_000;
/** The items of a posted list: far more than one message has parts. */
export const MAX_LIST_ITEMS = 10_000;
/** How long an upload waits for a message to use it, and how many may. */
export const UNUSED_FILE_MS = DAY_MS;
export const MAX_UNUSED_FILES = 200;
/** The files that one page of a frontend's history, or one event, holds as bytes. The others are links. */
export const MAX_INLINE_BYTES = 48 * MiB;
/** The bodies that one isolate takes in at once. Each is copied a few times on its way. */
export const MAX_ARRIVING_BYTES = 16 * MiB;
/** A body of up to this size never waits. */
export const SMALL_BODY_BYTES = 64 * 1024;
/** One reply: several times what the largest output limit of any model allows. */
export const MAX_REPLY_CHARS = 4 * 1024 * 1024;
export const MAX_CALLS = 1024;
export const MAX_SOURCES = 200;
/** The longest name of a tool that every provider takes. */
export const MAX_TOOL_NAME_CHARS = 64;
/** An attachment's name or media type, and its web address. */
export const MAX_NAME_CHARS = 1_024;
export const MAX_ADDRESS_CHARS = 16_384;

/** A snapshot is due after this many commits for each row that it takes, which bounds what a wake reads. */
export const SNAPSHOT_EVERY_COMMITS = 64;
export const SNAPSHOT_EVERY_CHARS = MiB / 2;
/** Levels of sub-agents under a conversation. */
export const MAX_CHILD_DEPTH = 3;
/** The JSON of a suspended call's progress. */
export const MAX_PROGRESS_CHARS = 16_384;
export const MAX_APPENDED_MESSAGES = 20_000;
export const MAX_TITLE_CHARS = 200;
/** One request erases this many conversations, which is well within a Worker's subrequests on any plan. */
export const MAX_ERASED = 500;
/** The year 2191, which is about as far as an alarm can be set. */
export const LATEST_AT = 7e12;
/** How long an interrupted turn with no client waits for its alarm. */
export const WATCHDOG_MS = 5_000;
/** Restarts, with no step or call finished between them, that fail a turn. No agent sets it: loading one may be what crashes. */
export const MAX_RESTARTS = 5;
/** Requests in one turn that look for what a provider refuses, or try it again. They find one cause among 2,000 messages. */
export const MAX_SEARCH_REQUESTS = 20;
/** For what the outside is owed, such as `onUsage`. The wait doubles each time, up to a day. */
export const DELIVERY_RETRY = { maxAttempts: 30, delayMs: 2_000 };
export const MAX_DELIVERIES_AT_ONCE = 32;
/** How long the next turn waits for `onAfterModelInvocation` of a request that was cut short. */
export const CUT_SHORT_GRACE_MS = 1_000;

/** `defaults` with the given values laid over them. An `undefined` changes nothing. */
export function withDefaults<T extends object>(defaults: T, given: Partial<T> = {}): T {
  return { ...defaults, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) };
}
