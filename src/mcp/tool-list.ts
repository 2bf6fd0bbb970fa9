// A server's list of tools as the conversation's log keeps it, so that no turn has to wait for a list twice.

import { sleep } from "../common/async.ts";
import { BoundedCache } from "../common/cache.ts";
import { digest, type Json, toJsonText } from "../common/json.ts";
import { DAY_MS } from "../common/limits.ts";
import type { Desc, StoredEvent } from "../kernel/events/schema.ts";
import { listCheckKey, toolListKey } from "../kernel/log/journal.ts";
import type { Log } from "../kernel/log/log.ts";
import { descAt } from "../kernel/log/read.ts";
import type { Connection } from "./connection.ts";
import { fetchList, type ListedTool } from "./listing.ts";

type Check = Pick<Desc<"McpListChecked">, "freshUntil" | "failure">;

const DEFAULT_TTL_MS = 300_000;
/** A refresh starts after the model's request has left, because an object has only six connections at a time. */
const REFRESH_DELAY_MS = 50;
/** An idle object stays in memory this long, so a list that is fresh for less time needs no stored expiry. */
const MIN_STORED_TTL_MS = 10_000;
/** After one failure that was quicker than this, the next turn waits for the server again. */
const QUICK_FAILURE_MS = 1_000;
/** A refresh keeps the object awake, so one that failed is followed by a pause this many times as long. */
const PAUSE_FACTOR = 6;

const MAX_CACHED_CHARS = 2_097_152;

/** The lists that this isolate has fetched lately, so that a new conversation need not wait for them either. */
const listsOfIsolate = new BoundedCache<{ tools: ListedTool[]; freshUntil: number } | undefined>(MAX_CACHED_CHARS);
const listsOfLog = new WeakMap<Log, Map<string, Promise<ToolList>>>();

/** The list that `identity` names. The log has only a digest of that, because a URL may hold a key. */
export function toolListOf(log: Log, identity: Json): Promise<ToolList> {
  const key = toJsonText(identity);
  const lists = listsOfLog.get(log) ?? new Map<string, Promise<ToolList>>();
  const list = lists.get(key) ?? digest(identity).then((listId) => new ToolList(log, listId));
  listsOfLog.set(log, lists.set(key, list));
  return list;
}

/** The order is left out, because some servers list their tools in another order each time. */
function textOf(tools: ListedTool[]): string {
  return tools
    .map((tool) => toJsonText(tool))
    .sort()
    .join();
}

export class ToolList {
  readonly #log: Log;
  readonly #id: string;
  #read: { tools: ListedTool[] | undefined; rewrittenAtSeq: number } | undefined;
  #check: Check;
  #stored: Check;
  #isRefreshing = false;

  constructor(log: Log, id: string) {
    this.#log = log;
    this.#id = id;
    this.#check = this.#stored = descAt(log, log.find(listCheckKey(id)), "McpListChecked") ?? { freshUntil: 0 };
  }

  /** The latest list, however old. It stays the same object until its content changes. */
  get tools(): ListedTool[] | undefined {
    const log = this.#log;
    const { rewrittenAtSeq } = log;
    if (this.#read?.rewrittenAtSeq !== rewrittenAtSeq)
      this.#read = { tools: descAt(log, log.find(toolListKey(this.#id)), "McpToolsListed")?.tools, rewrittenAtSeq };
    return this.#read.tools;
  }

  /** How the latest attempt to read the list failed, if it did. */
  get failure(): Check["failure"] {
    return this.#check.failure;
  }

  /** Whether nothing is known that a turn could go on with: neither the tools, nor that the server will not list them. */
  get isUnknown(): boolean {
    return !this.tools && (this.failure === undefined || this.failure === "once");
  }

  get isStale(): boolean {
    return Date.now() >= this.#check.freshUntil;
  }

  /** If this conversation has never asked the server, takes the list that another has fetched, even a stale one. */
  async copyFromIsolate(connection: Connection): Promise<void> {
    if (this.tools || this.failure) return;
    const key = await connection.cacheKey();
    const cached = key && listsOfIsolate.get(key);
    if (cached) this.#keep(cached.tools, cached.freshUntil);
  }

  /** Reads the list from the server, and stores it if it has changed. A failure is stored too, and then thrown. */
  async load(connection: Connection, signal: AbortSignal): Promise<ListedTool[]> {
    const startedAt = Date.now();
    const key = await connection.cacheKey();
    try {
      const { tools, ttlMs = DEFAULT_TTL_MS } = await fetchList(connection, signal);
      const freshUntil = Date.now() + Math.min(connection.server.ttlMs ?? ttlMs, DAY_MS);
      this.#keep(tools, freshUntil);
      if (key) listsOfIsolate.set(key, { tools, freshUntil }, key.length + toJsonText(tools).length);
      return tools;
    } catch (error) {
      signal.throwIfAborted();
      // The next conversation has to find out for itself that the server is down, or needs a sign-in.
      if (key) listsOfIsolate.set(key, undefined, key.length);
      this.#failed(connection, error, Date.now() - startedAt);
      throw error;
    }
  }

  /** Replaces `load` in a replay. It reads the list from the recorded events, up to the next request to the model. */
  loadRecorded(upcoming: readonly StoredEvent[]): void {
    for (const { desc } of upcoming) {
      if (desc.type === "TokenCounted") return;
      if (!("listId" in desc) || desc.listId !== this.#id) continue;
      if (desc.type === "McpListChecked") this.#check = desc;
      else this.#read = { tools: desc.tools, rewrittenAtSeq: this.#log.rewrittenAtSeq };
    }
  }

  /** Starts to read the list again if it is stale. Nothing waits for that. */
  refreshIfStale(connection: Connection): void {
    if (this.#isRefreshing || !this.isStale) return;
    this.#isRefreshing = true;
    const { signal } = this.#log.life;
    void connection.runtime.detach("mcp", async () => {
      const own = connection.detached();
      await sleep(REFRESH_DELAY_MS, signal);
      // `load` has reported a failure.
      await this.load(own, signal).catch(() => {});
      this.#isRefreshing = false;
      await own.end();
    });
  }

  expire(): void {
    if (!this.#log.life.ended) this.#checked({ ...this.#check, freshUntil: 0 });
  }

  #keep(tools: ListedTool[], freshUntil: number): void {
    if (!this.tools || textOf(tools) !== textOf(this.tools)) {
      this.#log.append([{ type: "McpToolsListed", listId: this.#id, tools }]);
      this.#read = { tools, rewrittenAtSeq: this.#log.rewrittenAtSeq };
    }
    this.#checked({ freshUntil });
  }

  #failed(connection: Connection, error: unknown, tookMs: number): void {
    const freshUntil = Date.now() + (tookMs < QUICK_FAILURE_MS ? 0 : PAUSE_FACTOR * tookMs);
    const needsSignIn = connection.needsSignIn(error);
    const isBlip =
      this.failure === undefined && tookMs < Math.min(QUICK_FAILURE_MS, connection.server.connectTimeoutMs);
    if (!needsSignIn) connection.report("mcp_unavailable", { cause: connection.describe(error) });
    this.#checked({ freshUntil, failure: needsSignIn ? "signIn" : isBlip ? "once" : "down" });
  }

  #checked(check: Check): void {
    const { freshUntil, failure } = check;
    const now = Date.now();
    const stored = this.#stored;
    this.#check = check;
    const isLasting = stored.freshUntil <= now && freshUntil > now + MIN_STORED_TTL_MS;
    const isCutShort = stored.freshUntil > Math.max(now, freshUntil);
    if (failure === stored.failure && !isLasting && !isCutShort) return;
    this.#log.append([{ type: "McpListChecked", listId: this.#id, freshUntil, failure }]);
    this.#stored = check;
  }
}
