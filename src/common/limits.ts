const MiB = 1024 * 1024;
export const DAY_MS = 24 * 60 * 60 * 1_000;

/** The default limits on each conversation of an agent. Override them with `new Agent({ limits })`. */
export const AGENT_LIMITS = {
  maxQueuedMessages: 100,
  maxQueuedBytes: 16 * MiB,
  /**
   * How many scheduled messages (`context.schedule`) and chained background calls the agent may start in a day. The
   * count resets when a person starts a turn.
   */
  maxScheduledTurns: 10,
  maxStoreBytes: MiB,
  maxToolResultBytes: 8 * MiB,
  /** How many characters of a tool's result the model reads. */
  maxRenderedChars: 100_000,
  /** The size of the context window in memory. A larger window is pruned, whatever its token count. */
  maxWindowChars: 12 * MiB,
  /**
   * The total size of the files in one model request. Above it, the oldest files are left out, and all text is kept.
   */
  maxWindowFileBytes: 20 * MiB,
  maxFileBytes: 25 * MiB,
  /** The total size of the files on one message or one tool result. */
  maxMessageFileBytes: 32 * MiB,
  maxTotalFileBytes: 1_024 * MiB,
  /** The timeout for one call of a hook, or of an option function such as `instructions`. */
  hookTimeoutMs: 300_000,
  /** The timeout for `onUserMessage`, `onAnswer` and `canAnswer`. Later messages and answers wait while these run. */
  admissionTimeoutMs: 60_000,
  /** The timeout for the handler of a tool that sets no `timeout`. */
  toolTimeoutMs: 600_000,
  /** The timeout for a suspended call whose tool sets no `timeout`. */
  suspendTimeoutMs: DAY_MS,
  /** How many background calls may be open at once. */
  maxJobs: 100,
  /** How many calls one handler may make with `context.call` and `context.ask`. */
  maxNestedCalls: 20_000,
  /** How many sub-agents may run at once. Further ones wait. */
  maxChildren: 16,
  /** The shortest time between two runs of a `cron` message. */
  minCronIntervalMs: 60_000,
  /** The longest time that a delta is buffered, so that it can be merged with the deltas that follow. */
  deltaMergeMs: 50,
  /** How many times the model may correct a reply that does not match the `output` schema. */
  maxOutputRepairs: 2,
  maxTurnEndAttempts: 12,
  /** The delay before the second attempt of `onTurnEnd`. It doubles with each further attempt. */
  turnEndRetryMs: 2_000,
  turnEndTimeoutMs: 60_000,
};
/** The limits on each conversation of an agent, as `new Agent({ limits })` takes them. */
export type AgentLimits = typeof AGENT_LIMITS;

/** The default limits on HTTP requests. Override them with `createApp({ limits })`. */
export const HTTP_LIMITS = {
  maxBodyBytes: 8 * MiB,
  /** The size of a body for `/ai-sdk` or `/ag-ui`, including the earlier messages, which are skipped while reading. */
  maxHistoryBytes: 256 * MiB,
  maxJsonDepth: 64,
  /** The number of JSON values in a body (objects, arrays, strings and so on). They are counted before parsing. */
  maxJsonNodes: 500_000,
  maxIdChars: 128,
  /**
   * Open event streams on one conversation. Requests that send a message are counted separately, up to twice this
   * number, so that readers cannot lock out a sender.
   */
  maxFollowers: 100,
  /** Requests that wait for a turn that is scheduled, or that is queued behind waiting tool calls. */
  maxWaits: 200,
  /** The timeout for each of the app's `auth`, `authorize` and `limit` functions. */
  accessTimeoutMs: 30_000,
  heartbeatMs: 15_000,
  /** A follower that reads nothing for this long is disconnected. It can resume from its cursor. */
  stalledFollowerMs: 60_000,
};
/** The limits on HTTP requests, as `createApp({ limits })` takes them. */
export type HttpLimits = typeof HTTP_LIMITS;

/** An owner of this length and a conversation id of 128 characters always fit in a Durable Object's name. */
export const MAX_OWNER_CHARS = 200;
/** Production refuses rows of 2 MB, though the local runtime does not. The margin is for a row's other columns. */
export const MAX_ROW_BYTES = 999_000;
/**
 * Once a page is larger than this, a page of events ends after the current commit, and a page of messages after the
 * current turn.
 */
export const MAX_PAGE_CHARS = MiB;
/** The total size of the tool results in a page that holds one long turn. Above it, older results are left out. */
export const MAX_TURN_PAGE_CHARS = 16 * MiB;
/** A long run of events is split into commits of about this size, because reading one event parses its whole commit. */
export const COMMIT_CHARS = MiB / 8;
export const MAX_PAGE_ITEMS = 1_000;
export const DEFAULT_PAGE_ITEMS = 50;
/**
 * How much unread output is buffered for a follower. A follower that falls further behind reads from the log at its own
 * pace, and misses only live progress and the deltas of replies that have ended.
 */
export const MAX_UNREAD_CHARS = MiB;
/** How much of the log is searched, backwards, for the message to regenerate from. */
export const MAX_REWIND_CHARS = 32 * MiB;
/** The nesting depth of a tool's result or a store's value. Copying a much deeper value would overflow the stack. */
export const MAX_VALUE_DEPTH = 256;
/** The approximate memory that one value of parsed JSON takes. */
export const NODE_BYTES = 64;

/** The number of JSON values in a message's `meta` or `body`. */
export const MAX_META_NODES = 10_000;
export const MAX_META_CHARS = MiB / 2;
/** The number of JSON values in the `result` or `params` of an answer to a call. */
export const MAX_ANSWER_NODES = 100_000;

export const MAX_ATTACHMENTS = 100;
/**
 * The number of answers in one request from a frontend. It is far more than one reply needs, and bounds the lookups
 * that one request can cause.
 */
export const MAX_ANSWERS = 1_000;
/** The number of items in a posted list. It is far more than the number of parts in a real message. */
export const MAX_LIST_ITEMS = 10_000;
/** How long an uploaded file is kept if no message uses it. */
export const UNUSED_FILE_MS = DAY_MS;
/** How many uploaded files a conversation may hold that no message uses yet. */
export const MAX_UNUSED_FILES = 200;
/**
 * The total size of the files that are inlined in one page of a frontend's history, or in one event. Further files are
 * sent as links.
 */
export const MAX_INLINE_BYTES = 48 * MiB;
/** The total size of the request bodies that one isolate reads at once. Each body is copied a few times. */
export const MAX_ARRIVING_BYTES = 16 * MiB;
/** A body of up to this size is read immediately, and does not count towards `MAX_ARRIVING_BYTES`. */
export const SMALL_BODY_BYTES = 64 * 1024;
/** The size of one reply. It is several times what the largest output limit of any model allows. */
export const MAX_REPLY_CHARS = 4 * 1024 * 1024;
/** The calls of one reply, the open nested calls of one handler, and the answers in one `answerAll`. */
export const MAX_CALLS = 1024;
/** How many of one handler's nested calls run at once. Further ones wait. */
export const MAX_NESTED_CALLS_AT_ONCE = 32;
/** How many levels of nested calls a call of the model may have below it. */
export const MAX_NESTING_DEPTH = 8;
export const MAX_SOURCES = 200;
/** The longest tool name that every provider accepts. */
export const MAX_TOOL_NAME_CHARS = 64;
/** The length of an attachment's name or media type. */
export const MAX_NAME_CHARS = 1_024;
/** The length of an attachment's URL, unless it is a `data:` URL. */
export const MAX_ADDRESS_CHARS = 16_384;

/**
 * A new snapshot is due after this many commits for each row that a snapshot takes. This bounds how much of the log is
 * read when a conversation wakes.
 */
export const SNAPSHOT_EVERY_COMMITS = 64;
export const SNAPSHOT_EVERY_CHARS = MiB / 2;
/** How many levels of sub-agents a conversation may have below it. */
export const MAX_CHILD_DEPTH = 3;
/** The length of a suspended call's progress, as JSON. */
export const MAX_PROGRESS_CHARS = 16_384;
export const MAX_APPENDED_MESSAGES = 20_000;
export const MAX_TITLE_CHARS = 200;
/** How many conversations one request erases. It is well within a Worker's subrequest limit on any plan. */
export const MAX_ERASED = 500;
/** The latest time that can be scheduled: the year 2191, which is about as far ahead as an alarm can be set. */
export const LATEST_AT = 7e12;
/** How far ahead the alarm is set while a turn runs. After a crash, the alarm resumes the turn even with no client. */
export const WATCHDOG_MS = 5_000;
/**
 * A turn fails after this many restarts with no step or call finished between them. It is not an agent option, because
 * loading the agent may be what crashes.
 */
export const MAX_RESTARTS = 5;
/**
 * How many requests one turn may spend on finding the content that a provider refuses, or on retrying that content. It
 * is enough to find one cause among 2,000 messages.
 */
export const MAX_SEARCH_REQUESTS = 20;
/** The retry policy for effects such as `onUsage`. The delay doubles with each attempt, up to a day. */
export const DELIVERY_RETRY = { maxAttempts: 30, delayMs: 2_000 };
export const MAX_DELIVERIES_AT_ONCE = 32;
/** How long the next turn waits for the `onAfterModelInvocation` hook of a request that was interrupted. */
export const CUT_SHORT_GRACE_MS = 1_000;

/** The limits on what an MCP server may send or ask. */
export const MCP_LIMITS = {
  maxResponseBytes: 16_777_216,
  /** For a server in a list that a function gives, which a user may have chosen. */
  maxUserResponseBytes: 4_194_304,
  /** How many servers such a list may have. */
  maxServers: 32,
  maxListPages: 64,
  maxListChars: 4_194_304,
  /** Each server in a user's list gets an equal share of this for its list of tools. */
  maxUserListsChars: 8_388_608,
  /** How many times one call may need more input. */
  maxRounds: 32,
  /** How many questions a server may ask at once. */
  maxQuestions: 16,
  /** The size of those questions together with the server's `requestState`. */
  maxQuestionChars: 262_144,
  /** How long a question waits if the server holds a request open for the answer, which keeps the object awake. */
  liveQuestionTimeoutMs: 600_000,
  /** The bounds on the time between two polls of a task. */
  minPollMs: 1_000,
  maxPollMs: 300_000,
};

/** Returns `defaults` overridden by the values in `given`. A value of `undefined` keeps the default. */
export function withDefaults<T extends object>(defaults: T, given: Partial<T> = {}): T {
  return { ...defaults, ...Object.fromEntries(Object.entries(given).filter(([, value]) => value !== undefined)) };
}
