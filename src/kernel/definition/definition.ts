import type * as z from "zod";
import type { MaybePromise } from "../../common/async.ts";
import { describeCause, report, TurnlogError } from "../../common/error.ts";
import { AGENT_LIMITS, type AgentLimits, withDefaults } from "../../common/limits.ts";
import type { Model, ModelSettings } from "../../models/model.ts";
import { type CountTokens, estimateTokens, messageTokens } from "../../models/tokens.ts";
import { AgentEventTarget } from "../events/target.ts";
import type { ModelMessage, Usage } from "../events/values.ts";
import type { Context } from "./context.ts";
import type { FileConverter, Previews } from "./converter.ts";
import { Hooks } from "./hooks.ts";
import type { OutputFilter, TextFormat } from "./output-filter.ts";
import { type CompiledSchema, compileSchema } from "./schema.ts";
import type { Store } from "./store.ts";
import type { Tool } from "./tool.ts";
import { addUnique, collectTools } from "./unique-names.ts";

/**
 * A value, or a function that is called at each step to get the value.
 *
 * @example
 * const instructions: Dynamic<string> = (context) => `You are helping ${context.user.id}.`;
 */
export type Dynamic<Value> = Value | ((context: Context) => MaybePromise<Value>);

/**
 * Summarizes the messages that leave the model's context window. `summarizeWith` makes such a function from a model.
 */
export interface Summarize {
  (request: {
    messages: ModelMessage[];
    /** The summary of the messages that left earlier. The new summary replaces it. */
    previous: string | undefined;
    /** A longer summary is cut. */
    maxTokens: number;
    /** Adds the summary's tokens to the turn's usage. */
    onUsage(usage: Usage): void;
    context: Context;
  }): MaybePromise<string>;
  /** Set if the function makes requests only through `context.complete`, which counts their usage itself. */
  usesContext?: boolean;
}

/**
 * The options of `new Agent`.
 *
 * @example
 * const options: AgentOptions = { model, instructions: "You do sums.", tools: [add], maxStep: 5 };
 */
export interface AgentOptions<Output = unknown> {
  /** The model that writes the replies, such as `chatCompletionsModel({ … })`. */
  model: Dynamic<Model>;
  /** The system prompt. */
  instructions?: Dynamic<string | undefined>;
  /**
   * Text that changes often, such as the date. It is appended to the history whenever it changes, so the provider's
   * cache of the earlier messages stays valid.
   */
  facts?: Dynamic<string | undefined>;
  /** The tools that the model may call. */
  tools?: Dynamic<readonly Tool[]>;
  /** The durable values that hooks and tools read and write with `context.getStore`. */
  stores?: readonly Store[];
  /** The most replies that the model may give in one turn. Default: 10. */
  maxStep?: number;
  /** The last reply of a turn must be JSON of this schema, and the result has it as `output`. */
  output?: z.ZodType<Output>;
  /** Summarizes the messages that no longer fit the context window. Without it, they are only left out. */
  summarize?: Summarize;
  /** Erases a conversation after this many days without activity, unless it still has work to do. */
  retention?: { idleDays: number };
  /** Counts a text's tokens, in place of the built-in estimate. */
  countTokens?: CountTokens;
  /** Names the agent in traces. */
  name?: string;
  /** Overrides the default sizes and timeouts. */
  limits?: Partial<AgentLimits>;
}

/** Runs a function of the user's. `name` identifies the function in errors. */
interface UserCode {
  run<T>(name: string, work: (context: Context) => MaybePromise<T>): Promise<T>;
}

/** All the tools of a step, by name. There may be thousands, so a step must not iterate over them. */
export interface StepTools extends ReadonlyMap<string, Tool> {}

/** The functions that the bundle `toolSearch` installs, through which a step gets its deferred tools. */
export interface ToolSearch {
  join(direct: ReadonlyMap<string, Tool>, deferred: readonly Tool[]): StepTools;
}

const DEFAULT_MAX_STEP = 10;

/** What user code and bundles can add to an agent at any time. */
class Registry {
  readonly hooks = new Hooks();
  readonly converters = new Map<string, FileConverter>();
  readonly previews: Previews = {};
  readonly releases: Release[] = [];
  readonly stores = new Map<string, Store>();
  readonly instructions = new Map<string, AddedInstructions>();
  readonly toolSources: Dynamic<readonly Tool[]>[] = [];
  readonly fixedTools = new Map<string, Tool>();
  readonly deferredTools: Tool[] = [];
  toolSearch: ToolSearch | undefined;
  outputFilter: OutputFilter | undefined;
}

/**
 * Returns a bundle's part of the system prompt for a step that asks `model`. `unusedTool` names a tool of the bundle
 * that has no use in this step, and is left out of it.
 */
type AddedInstructions = (context: Context, model: Model) => MaybePromise<{ text?: string; unusedTool?: string }>;

/** Releases what a spend cap has reserved for a request. */
type Release = (request: { requestId: string; usage: Usage | undefined; context: Context }) => unknown;

/** What `Definition.with` replaces. */
interface Overrides extends Pick<AgentOptions, "model" | "summarize"> {
  /** Returns the tool to use in place of one of the agent's tools. */
  mapTool(tool: Tool): Tool;
}

/** The parts of an `Agent`, as the turn loop sees them. */
export class Definition {
  readonly options: AgentOptions;
  readonly limits: AgentLimits;
  readonly maxStep: number;
  output: CompiledSchema | undefined;
  /** Writes the conversation's title. `titleWith` sets it. */
  title: ((context: Context) => Promise<string>) | undefined;
  readonly countTokens: CountTokens;
  readonly hooks: Hooks;
  readonly converters: Map<string, FileConverter>;
  readonly previews: Previews;
  /**
   * For each spend cap, the function that frees the money which the cap reserved for a model request. These are kept
   * apart from the user's hooks, so that a hook that hangs cannot keep money reserved.
   */
  readonly releases: Release[];
  readonly events: AgentEventTarget;
  readonly summarize: Summarize | undefined;
  readonly stores: Map<string, Store>;
  readonly #registry: Registry;
  readonly #tokens = new WeakMap<ModelMessage, number>();
  #mapTool: Overrides["mapTool"] | undefined;

  constructor(options: AgentOptions, registry = new Registry()) {
    if (!options.model)
      throw new TurnlogError("misconfigured", "An Agent needs a `model`, such as chatCompletionsModel({ … }).");
    if (options.retention && !(options.retention.idleDays > 0))
      throw new TurnlogError("misconfigured", "`retention` needs `idleDays`, a number above 0.");
    this.options = options;
    this.#registry = registry;
    this.hooks = registry.hooks;
    this.converters = registry.converters;
    this.previews = registry.previews;
    this.releases = registry.releases;
    this.stores = registry.stores;
    this.summarize = options.summarize;
    this.limits = withDefaults(AGENT_LIMITS, options.limits);
    this.maxStep = options.maxStep ?? DEFAULT_MAX_STEP;
    this.output = options.output && compileSchema(options.output, "`output`");
    const { countTokens } = options;
    this.countTokens = countTokens ? (text) => countOrEstimate(countTokens, text) : estimateTokens;
    this.events = new AgentEventTarget({ timeoutMs: this.limits.hookTimeoutMs });
    this.events.start();
    if (options.tools) this.addTools(options.tools);
    for (const store of options.stores ?? []) this.addStore(store);
  }

  /**
   * Returns a definition with another model, summarizer and tools. The two definitions share their hooks, stores and
   * lists of tools, including later additions. They do not share event listeners.
   */
  with({ mapTool, ...options }: Overrides): Definition {
    const derived = new Definition({ ...this.options, tools: undefined, ...options }, this.#registry);
    derived.title = this.title;
    derived.#mapTool = mapTool;
    return derived;
  }

  addTools(tools: Dynamic<readonly Tool[]>): void {
    if (typeof tools === "function") this.#registry.toolSources.push(tools);
    else collectTools(tools, this.#registry.fixedTools, this.#registry.deferredTools);
  }

  get toolSearch(): ToolSearch | undefined {
    return this.#registry.toolSearch;
  }

  setToolSearch(search: ToolSearch): void {
    this.#registry.toolSearch = search;
  }

  /** Adds a bundle's text to the system prompt, after the agent's own instructions. `name` identifies it in errors. */
  addInstructions(name: string, instructions: AddedInstructions): void {
    this.#registry.instructions.set(name, instructions);
  }

  get hasTools(): boolean {
    return this.#registry.fixedTools.size + this.#registry.toolSources.length > 0 || this.toolSearch !== undefined;
  }

  /** A tool that the agent has in every step. */
  fixedTool(name: string): Tool | undefined {
    const { fixedTools, deferredTools } = this.#registry;
    return fixedTools.get(name) ?? deferredTools.find((tool) => tool.name === name);
  }

  addStore(store: Store): void {
    addUnique(this.stores, store, "stores");
  }

  async model(phase: UserCode): Promise<Model> {
    return evaluate(phase, "`model`", this.options.model);
  }

  /** The system prompt. Some providers ignore a response format, so the prompt also describes `output`. */
  async prompt(phase: UserCode, model: Model): Promise<{ prompt: string | null; unusedTools: string[] }> {
    const texts = [await evaluate(phase, "`instructions`", this.options.instructions)];
    const unusedTools: string[] = [];
    for (const [name, added] of this.#registry.instructions) {
      const { text, unusedTool } = await phase.run(name, (context) => added(context, model));
      texts.push(text);
      if (unusedTool) unusedTools.push(unusedTool);
    }
    const format =
      this.output && `Give your final answer as JSON only, matching this schema:\n${JSON.stringify(this.output.json)}`;
    return { prompt: [...texts, format].filter(Boolean).join("\n\n") || null, unusedTools };
  }

  async facts(phase: UserCode): Promise<string> {
    return `${(await evaluate(phase, "`facts`", this.options.facts)) ?? ""}`.trim();
  }

  async tools(phase: UserCode, unusedTools: readonly string[] = []): Promise<StepTools> {
    const { toolSources, fixedTools, deferredTools, toolSearch } = this.#registry;
    const mapTool = this.#mapTool;
    let [direct, deferred] = [fixedTools, deferredTools];
    if (toolSources.length + unusedTools.length > 0 || mapTool) {
      [direct, deferred] = [new Map(direct), [...deferred]];
      for (const name of unusedTools) direct.delete(name);
      const lists = await Promise.all(toolSources.map(async (source) => evaluate(phase, "`tools`", source)));
      collectTools(lists.flat(), direct, deferred);
    }
    if (mapTool) {
      for (const [name, tool] of direct) direct.set(name, mapTool(tool));
      deferred = [...new Set(deferred)].map(mapTool);
    }
    if (toolSearch) return toolSearch.join(direct, deferred);
    if (!deferred[0]) return direct;
    throw new TurnlogError(
      "misconfigured",
      `Tool "${deferred[0].name}" is deferred, so the agent needs agent.use(toolSearch()), from "turnlog/search".`,
    );
  }

  /** The format of a reply's text. Reasoning is always plain. */
  get replyFormat(): TextFormat {
    return this.output ? "json" : "plain";
  }

  get outputFilter(): OutputFilter | undefined {
    return this.#registry.outputFilter;
  }

  setOutputFilter(filter: OutputFilter): void {
    this.#registry.outputFilter = filter;
  }

  /** A message's estimated tokens. The estimate is cached. */
  tokensOf(message: ModelMessage): number {
    const tokens = this.#tokens.get(message) ?? messageTokens(message, this.countTokens);
    this.#tokens.set(message, tokens);
    return tokens;
  }
}

/**
 * Falls back to the estimate, because tokenizers throw on some text, and tokens are also counted where nothing may
 * fail, such as at a turn's end.
 */
function countOrEstimate(count: CountTokens, text: string): number {
  try {
    return count(text);
  } catch (error) {
    report("hook_failed", { hook: "countTokens", cause: describeCause(error) });
    return estimateTokens(text);
  }
}

function isFunction<Value>(value: Dynamic<Value>): value is (context: Context) => MaybePromise<Value> {
  return typeof value === "function";
}

function evaluate<Value>(phase: UserCode, name: string, value: Dynamic<Value>): MaybePromise<Value> {
  return isFunction(value) ? phase.run(name, value) : value;
}

const REPLY_SHARE = 0.2;
const MAX_REPLY_TOKENS = 16_000;
/** The tokens that are left free for a reply that has no `maxOutputTokens`. */
export function replyRoomOf({ contextWindow }: Pick<Model, "contextWindow">): number {
  return Math.min(contextWindow * REPLY_SHARE, MAX_REPLY_TOKENS);
}

/** The most input tokens that a request may have: the context window, minus the room for the reply. */
export function budgetOf(model: Model, overrides: ModelSettings = {}): number {
  const reply = overrides.maxOutputTokens ?? model.settings?.maxOutputTokens ?? replyRoomOf(model);
  return Math.floor(model.contextWindow - Math.min(reply, model.contextWindow / 2));
}
