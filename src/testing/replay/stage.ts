// Where today's agent runs: a conversation that starts from the recorded log at some point, with stand-ins for all that
// would reach outside. What it appends is thrown away.

import type { MaybePromise } from "../../common/async.ts";
import { TurnlogError } from "../../common/error.ts";
import { clone } from "../../common/json.ts";
import { MemoryFiles } from "../../features/files/files.ts";
import { FEATURES } from "../../features/index.ts";
import { Conversation } from "../../kernel/conversation.ts";
import type { ToolContext } from "../../kernel/definition/context.ts";
import type { Definition } from "../../kernel/definition/definition.ts";
import { type Tool, ToolError } from "../../kernel/definition/tool.ts";
import type { Desc, StoredEvent } from "../../kernel/events/schema.ts";
import { AgentEventTarget } from "../../kernel/events/target.ts";
import type { ToolCall } from "../../kernel/events/values.ts";
import { FORMAT_VERSION, MemoryJournal, type Stored } from "../../kernel/log/journal.ts";
import { copyOf, Log } from "../../kernel/log/log.ts";
import { findCall, type State } from "../../kernel/log/state.ts";
import { runTurn } from "../../kernel/turn/loop.ts";
import { Turn } from "../../kernel/turn/turn.ts";
import { type Model, ModelError } from "../../models/model.ts";
import type { Completion } from "../../models/request.ts";
import { Clock } from "../clock.ts";

/** What stands in for the outside, for one run. */
export interface Outside {
  /** Gives the next reply, in place of the stand-in model. */
  generate?: Model["generate"];
  call(toolCall: ToolCall, context: ToolContext): unknown;
  summary?: string;
  /** The tokens that the recorded request was allowed. */
  budget?: number;
  /** Called with each event that the run appends. */
  appended?(event: StoredEvent): void;
}

export interface StageOptions {
  owner: string;
  conversationId: string;
  model?: Model;
  readFile?(fileId: string): MaybePromise<Blob | undefined>;
}

const NO_REPLY = "The log has no reply for this request.";
/** Far more than any log holds. */
const UNBOUNDED_TOKENS = 1e9;

/** A conversation that starts nothing by itself, and so makes no delivery. */
export class Scene extends Conversation {
  readonly events: StoredEvent[] = [];

  /** Whether a provider may be asked. */
  isLive = false;
  /** The agent's code has asked for what no log has: a reply to a request of its own, or a file's bytes. */
  lacked = false;

  override advance(): void {}

  override complete(...request: Parameters<Conversation["complete"]>): Promise<Completion> {
    this.lacked ||= !this.isLive;
    return this.isLive ? super.complete(...request) : Promise.reject(new ModelError("provider_rejected", NO_REPLY));
  }

  /** Runs the state's turn until it ends, sleeps or `end` is called. */
  async play(): Promise<void> {
    const { turn } = this.log.state;
    if (turn) await runTurn(new Turn(this, turn), []);
  }

  end(): void {
    this.close(new TurnlogError("gone", "The replay has moved on."));
  }
}

export class Stage {
  /** The model that `createAgent` is given. */
  readonly model: Model;
  readonly clock = new Clock();
  /** Whether the agent has `onBeforeRequest`, which does not run: it would reserve money. */
  skipsHooks = false;
  readonly #events: readonly StoredEvent[];
  readonly #options: StageOptions;
  readonly #recorded: Log;
  #agent: Definition | undefined;
  #run: { outside: Outside; scene: Scene } | undefined;
  #replyTokens = 0;

  constructor(events: readonly StoredEvent[], options: StageOptions) {
    this.#events = events;
    this.#options = options;
    const broke = (error: unknown): never => {
      throw new TurnlogError("invalid_request", `These events are not one conversation's whole log. ${error}`);
    };
    this.#recorded = new Log(
      new MemoryJournal(),
      { committed() {}, broke },
      { conversationId: options.conversationId, reducers: FEATURES.reducers },
    );
    const budget = (): number => this.#run?.outside.budget ?? UNBOUNDED_TOKENS;
    const room = (): number => budget() + Math.min(this.#replyTokens, budget());
    this.model = options.model ?? {
      name: "replay",
      get contextWindow() {
        return room();
      },
      settings: { maxOutputTokens: 0 },
      retry: { maxAttempts: 1 },
      opensFiles: true,
      thinkTag: "ignored",
      generate: (request, sink) => {
        // Only a turn's own requests have a cache key, and only they are in the log.
        if (this.#run && request.cacheKey === undefined) this.#run.scene.lacked = true;
        const generate = request.cacheKey === undefined ? undefined : this.#run?.outside.generate;
        return generate?.(request, sink) ?? Promise.reject(new ModelError("provider_rejected", NO_REPLY));
      },
    };
  }

  /** The recorded state, as far as it has been folded. */
  get state(): State {
    return this.#recorded.state;
  }

  get agent(): Definition {
    if (!this.#agent) throw new Error("The stage has no agent yet.");
    return this.#agent;
  }

  /** Takes from `agent` whatever would reach outside. */
  cast(agent: Definition): void {
    this.#agent = agent;
    const tools = agent.tools.bind(agent);
    agent.model = async () => this.model;
    agent.tools = async (phase) =>
      new Map([...(await tools(phase))].map(([name, tool]) => [name, this.#standIn(tool)]));
    agent.events = new AgentEventTarget();
    this.skipsHooks = agent.hooks.has("before:request");
    agent.hooks.clear("before:request");
    if (!this.#options.model) {
      agent.summarize &&= () => this.#run?.outside.summary ?? "";
      agent.hooks.add("before:step", ({ options }) => {
        this.#replyTokens = options.settings.maxOutputTokens ?? 0;
      });
      return;
    }
    // A provider is asked at today's time.
    let time = 0;
    agent.hooks.add("before:modelInvocation", () => {
      time = Date.now();
      this.clock.restore();
    });
    agent.hooks.add("after:modelInvocation", () => this.clock.moveTo(time));
  }

  /** A scene that starts just before the recorded event `seq`. Each must start no earlier than the last. */
  open(seq: number, outside: Outside, adjust?: (state: State) => void): Scene {
    const recorded = this.#recorded;
    recorded.append(this.#events.slice(recorded.state.seq, seq - 1).map(copyOf));
    void recorded.commit();
    this.clock.moveTo(this.#events[seq - 1]?.created ?? Date.now());
    const state = copyOfState(recorded.state);
    // Nobody is to be asked about a request, or told of one.
    state.loaded.watched = {};
    if (state.lineage) Object.assign(state.lineage, { asks: false, tells: false, caps: undefined });
    adjust?.(state);
    const { owner, conversationId, readFile } = this.#options;
    const written: Stored[] = [];
    const files = new MemoryFiles();
    const scene: Scene = new Scene(
      {
        owner,
        conversationId,
        state,
        journal: {
          append({ lastSeq, text }) {
            while (written.length <= lastSeq - seq) written.push({ version: FORMAT_VERSION, text });
          },
          sync: async () => {},
          commitAt: (at) => (at < seq ? recorded.commitAt(at) : written[at - seq]),
          find: (key) => recorded.find(key),
          snapshot: () => undefined,
        },
        files: {
          write: files.write.bind(files),
          delete: async () => {},
          async read(id) {
            const bytes = (await readFile?.(id))?.stream() ?? (await files.read(id));
            scene.lacked ||= !bytes;
            return bytes;
          },
        },
        conversations: () => () => Promise.reject(new Error("A replay starts no child.")),
        loadAgent: () => this.agent,
        committed() {},
        waitUntil() {},
        erase: async () => {},
        appended(event) {
          scene.events.push(event);
          outside.appended?.(event);
        },
        report() {},
      },
      FEATURES,
    );
    scene.isLive = this.#options.model !== undefined;
    scene.adopt(this.agent);
    this.#run = { outside, scene };
    return scene;
  }

  #standIn(tool: Tool): Tool {
    if (tool.handler === "dynamic" && !(tool.child && this.#options.model)) return tool;
    const handler = (_: unknown, context: ToolContext): unknown => {
      const toolCall = this.#run && findCall(this.#run.scene.log.state, context.toolCallId)?.started;
      return toolCall && this.#run?.outside.call(toolCall, context);
    };
    return { ...tool, handler, child: undefined };
  }
}

/** The window's entries and the tools are never changed in place, so they are shared. */
export function copyOfState({ window, loaded, outbox: _outbox, ...rest }: State): State {
  return {
    ...structuredClone(rest),
    window: { ...window, entries: [...window.entries] },
    loaded: { ...loaded },
    outbox: [],
  };
}

/** What a recorded call gave, as its handler would. */
export function recordedOutcome({ result, error }: Pick<Desc<"PostToolCall">, "result" | "error">): unknown {
  if (error !== undefined) throw new ToolError(error);
  return clone(result);
}
