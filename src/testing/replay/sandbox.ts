// Runs the current agent from any point of a recorded log. Stubs replace the model and the tools' handlers, so nothing
// reaches the outside, and the events that the agent appends are not kept.

import { type Agent, definitionOf } from "../../agent/agent.ts";
import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { copyOf } from "../../features/fork/copy.ts";
import { FEATURES } from "../../features/index.ts";
import { MemoryFiles } from "../../hosts/memory/memory-files.ts";
import { Conversation } from "../../kernel/conversation.ts";
import type { ToolContext } from "../../kernel/definition/context.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { type Tool, ToolError } from "../../kernel/definition/tool.ts";
import type { Desc, StoredEvent } from "../../kernel/events/schema.ts";
import type { ToolCall } from "../../kernel/events/values.ts";
import type { Host } from "../../kernel/host.ts";
import { FORMAT_VERSION, type Journal, MemoryJournal, type Stored } from "../../kernel/log/journal.ts";
import { Log } from "../../kernel/log/log.ts";
import { findCall, type State } from "../../kernel/log/state.ts";
import type { RequestMiddleware } from "../../kernel/model-request.ts";
import { runTurn } from "../../kernel/turn/loop.ts";
import type { ReplyStep } from "../../kernel/turn/model-call.ts";
import { Turn } from "../../kernel/turn/turn.ts";
import { type Model, ModelError } from "../../models/model.ts";
import { Clock } from "../clock.ts";

/** What replaces the model, the handlers and the summarizer during one trial. */
export interface Stubs {
  /** What the recorded step gave the model in place of files. */
  prepared?: Desc<"FilesPrepared">[];
  /** Streams the next reply. It is not called if the replay has a real model. */
  generate?: Model["generate"];
  /** Replaces the handler of every tool. */
  call(toolCall: ToolCall, context: ToolContext): unknown;
  summary?: string;
  /** How many tokens the recorded request was allowed. */
  budget?: number;
  /** Called with each event that the trial appends. */
  appended?(event: StoredEvent): void;
}

export interface SandboxOptions {
  /** The conversation's owner, as hooks see it. Default: the owner of the first turn's user. */
  owner: string;
  /** Default: the id in the address of a stored file, or else `"replay"`. */
  conversationId: string;
  /** A real model, which answers each turn in place of the recorded replies. */
  model?: Model;
  /** Returns the bytes of a stored file, which an export does not include. */
  readFile?(fileId: string): MaybePromise<Blob | undefined>;
}

const NO_REPLY = "The log has no reply for this request.";
/** Far more tokens than any log holds. */
const UNBOUNDED_TOKENS = 1e9;

/** One run of the agent, in a conversation that is thrown away afterwards. */
export class Trial {
  readonly conversation: Conversation;
  readonly stubs: Stubs;
  /** The events that the agent has appended. */
  readonly events: StoredEvent[] = [];
  /** Set once the agent's code asks for something that no log has: a reply to its own request, or a file's bytes. */
  neededUnrecordedData = false;

  constructor(
    agent: Definition,
    start: Pick<Host, "journal" | "state" | "upcoming">,
    options: SandboxOptions,
    stubs: Stubs,
  ) {
    const { owner, conversationId, model, readFile } = options;
    const files = new MemoryFiles();
    const host: Host = {
      ...start,
      owner,
      conversationId,
      files: {
        write: files.write.bind(files),
        delete: async () => {},
        read: async (id) => {
          const bytes = (await readFile?.(id))?.stream() ?? (await files.read(id));
          this.neededUnrecordedData ||= !bytes;
          return bytes;
        },
      },
      conversations: () => () => Promise.reject(new Error("A replay starts no child.")),
      loadAgent: () => agent,
      committed() {},
      waitUntil() {},
      erase: async () => {},
      appended: (event) => {
        this.events.push(event);
        stubs.appended?.(event);
      },
      report() {},
    };
    const aroundRequest = model ? FEATURES.aroundRequest : [this.#refuseSideRequests, ...FEATURES.aroundRequest];
    // A conversion needs a file's bytes and has a random id, so the recorded views stand in for it.
    const appendViews = ({ turn }: ReplyStep): void => {
      for (const desc of stubs.prepared ?? []) turn.append(desc);
    };
    const beforeFit = model ? FEATURES.beforeFit : [appendViews];
    this.stubs = stubs;
    // Nothing is ever due, so a trial runs no effect, and only the turn that it is told to.
    this.conversation = new Conversation(host, {
      ...FEATURES,
      due: [() => []],
      beforeFit,
      aroundReply: [],
      aroundRequest,
    });
    this.conversation.adopt(agent);
  }

  /** Runs the current turn until it ends or sleeps, or until `end` is called. */
  async runTurn(): Promise<void> {
    const { turn } = this.conversation.log.state;
    if (turn) await runTurn(new Turn(this.conversation, turn));
  }

  end(): void {
    this.conversation.close(new TurnlogError("gone", "The replay has moved on."));
  }

  /** `context.complete` takes any model, so its requests have to be stopped before they reach a real provider. */
  readonly #refuseSideRequests: RequestMiddleware = async (outgoing, next) => {
    if (outgoing.kind === "reply" || !outgoing.call) return next(outgoing);
    this.neededUnrecordedData = true;
    throw new ModelError("provider_rejected", NO_REPLY);
  };
}

/** Folds a recorded log step by step, and starts trials from the state that it has reached. */
export class Sandbox {
  /** The model that is passed to `createAgent`. */
  readonly model: Model;
  readonly clock = new Clock();
  /** Whether the agent has an `onBeforeRequest` hook. That hook does not run, because it may reserve money. */
  skipsBeforeRequest = false;
  readonly #events: readonly StoredEvent[];
  readonly #options: SandboxOptions;
  readonly #recorded: Log;
  #agent: Definition | undefined;
  #trial: Trial | undefined;
  /** The current step's `maxOutputTokens`. */
  #replyTokens = 0;

  constructor(events: readonly StoredEvent[], options: SandboxOptions) {
    this.#events = events;
    this.#options = options;
    const broke = (error: unknown): never => {
      throw new TurnlogError("invalid_request", `These events are not one conversation's whole log. ${error}`);
    };
    this.#recorded = new Log(
      new MemoryJournal(),
      { committed() {}, broke },
      { conversationId: options.conversationId, reducers: FEATURES.reduce },
    );
    this.model = options.model ?? this.#stubModel();
  }

  /** The recorded state, as far as it has been folded. */
  get state(): State {
    return this.#recorded.state;
  }

  get agent(): Definition {
    if (!this.#agent) throw new Error("The sandbox has no agent yet.");
    return this.#agent;
  }

  /** Takes the agent that the trials run, with the sandbox's model and handlers in place of its own. */
  setAgent(agent: Agent<unknown>): void {
    const definition = definitionOf(agent);
    const hasRealModel = this.#options.model !== undefined;
    const recordedSummary = (): string => this.#trial?.stubs.summary ?? "";
    this.#agent = definition.with({
      model: this.model,
      summarize: hasRealModel ? definition.summarize : definition.summarize && recordedSummary,
      mapTool: (tool) => this.#stubTool(tool),
    });
    this.skipsBeforeRequest = definition.hooks.has("before:request");
    definition.hooks.clear("before:request");
    if (!hasRealModel) {
      agent.onBeforeStep(({ options }) => {
        this.#replyTokens = options.settings.maxOutputTokens ?? 0;
      });
      return;
    }
    // A request to a provider needs the real time, so the recorded time is put back after it.
    let recordedTime = 0;
    agent.onBeforeModelInvocation(() => {
      recordedTime = Date.now();
      this.clock.restore();
    });
    agent.onAfterModelInvocation(() => this.clock.moveTo(recordedTime));
  }

  /** Starts a trial just before the recorded event `seq`, which must be no lower than that of the previous trial. */
  startTrial(seq: number, stubs: Stubs, adjust?: (state: State) => void): Trial {
    const recorded = this.#recorded;
    recorded.append(this.#events.slice(recorded.state.seq, seq - 1).map(copyOf));
    void recorded.commit();
    this.clock.moveTo(this.#events[seq - 1]?.created ?? Date.now());
    const state = copyOfState(recorded.state);
    // No hook and no parent conversation is asked about the trial's requests, or told of their cost.
    state.loaded.features = {};
    state.recordsRequests = false;
    if (state.lineage) Object.assign(state.lineage, { asks: false, tells: false, caps: undefined });
    adjust?.(state);
    const upcoming = (): StoredEvent[] => this.#events.slice(seq - 1);
    this.#trial = new Trial(this.agent, { state, journal: branchAt(recorded, seq), upcoming }, this.#options, stubs);
    return this.#trial;
  }

  #stubModel(): Model {
    // This is the window that leaves a request the recorded budget, once the room for the reply is taken off.
    const contextWindow = (): number => {
      const budget = this.#trial?.stubs.budget ?? UNBOUNDED_TOKENS;
      return budget + Math.min(this.#replyTokens, budget);
    };
    return {
      name: "replay",
      get contextWindow() {
        return contextWindow();
      },
      settings: { maxOutputTokens: 0 },
      retry: { maxAttempts: 1 },
      opensFiles: true,
      thinkTag: "ignored",
      generate: (request, sink) => {
        // The log has replies only for a turn's own requests, which are the ones with a cache key.
        const isRecorded = request.cacheKey !== undefined;
        if (this.#trial && !isRecorded) this.#trial.neededUnrecordedData = true;
        const generate = isRecorded ? this.#trial?.stubs.generate : undefined;
        return generate?.(request, sink) ?? Promise.reject(new ModelError("provider_rejected", NO_REPLY));
      },
    };
  }

  #stubTool(tool: Tool): Tool {
    if (tool.handler === "dynamic" && !(tool.plan && this.#options.model)) return tool;
    const handler = (_: unknown, context: ToolContext): unknown => {
      const trial = this.#trial;
      const toolCall = trial && findCall(trial.conversation.log.state, context.toolCallId)?.started;
      return toolCall && trial.stubs.call(toolCall, context);
    };
    return { ...tool, handler, plan: undefined, reportSchema: undefined };
  }
}

/** A journal that reads `recorded` before `seq`, and keeps its own commits from there on. */
function branchAt(recorded: Log, seq: number): Journal {
  const written: Stored[] = [];
  return {
    append({ lastSeq, text }) {
      while (written.length <= lastSeq - seq) written.push({ version: FORMAT_VERSION, text });
    },
    sync: async () => {},
    commitAt: (at) => (at < seq ? recorded.commitAt(at) : written[at - seq]),
    find: (key) => recorded.find(key),
    snapshot: () => undefined,
  };
}

/** The copy shares the window's entries and the tools, because those are never changed in place. */
export function copyOfState({ window, loaded, outbox: _outbox, ...rest }: State): State {
  return {
    ...structuredClone(rest),
    window: { ...window, entries: [...window.entries] },
    loaded: { ...loaded },
    outbox: [],
  };
}

/** Returns a recorded call's result, or throws its error, as its handler did. */
export function recordedOutcome({ result, error }: Pick<Desc<"PostToolCall">, "result" | "error">): unknown {
  if (error !== undefined) throw new ToolError(error);
  return clone(result);
}
