// The tools of one step of an agent that uses `toolSearch`.

import { clone } from "../common/json.ts";
import { budgetOf, type StepTools } from "../kernel/definition/definition.ts";
import type { Tool } from "../kernel/definition/tool.ts";
import { addUnique } from "../kernel/definition/unique-names.ts";
import type { ToolSpec } from "../kernel/events/values.ts";
import type { DeferredTools } from "../kernel/turn/deferred.ts";
import type { ReplyAttempt } from "../kernel/turn/model-call.ts";
import type { Configured } from "../kernel/turn/setup.ts";
import type { Turn } from "../kernel/turn/turn.ts";
import { memoize } from "../models/memoize.ts";
import type { Model } from "../models/model.ts";
import { announce } from "./announce.ts";
import { type Catalog, catalogOf } from "./catalog.ts";
import type { SearchedTools } from "./find.ts";
import { isOversized, type NameList, tokensOfList } from "./names.ts";
import type { OwnTool } from "./search-tools.ts";
import { requestUnwrapped } from "./unwrap.ts";
import { wrapCalls } from "./wrap.ts";

/** The largest share of a request's tokens that the list of names takes. */
const MAX_LIST_SHARE = 0.1;

/** A view of the direct and the deferred tools as one map, so that a step need not put thousands of tools in a map. */
export class ToolSet implements StepTools, DeferredTools, SearchedTools {
  readonly deferred: DeferredTools = this;
  readonly direct: ReadonlyMap<string, Tool>;
  readonly #tools: readonly Tool[];
  readonly #catalog: Catalog;
  readonly #ownNames: string[];
  readonly #maxNameTokens: number;

  constructor(
    given: ReadonlyMap<string, Tool>,
    deferred: readonly Tool[],
    { ownTools, maxNameTokens }: { ownTools: readonly OwnTool[]; maxNameTokens: number },
  ) {
    const { catalog, tools } = catalogOf(deferred);
    this.#catalog = catalog;
    this.#tools = tools;
    const direct = new Map(given);
    const own = ownTools.map((make) => make(this));
    for (const tool of own) {
      if (direct.get(tool.name)?.isOptional) direct.delete(tool.name);
      addUnique(direct, tool, "tools");
    }
    for (const name of direct.keys()) {
      // This throws if a deferred tool has the name of a direct one.
      const namesake = this.#deferredTool(name);
      if (namesake && !namesake.isOptional) addUnique(direct, namesake, "tools");
    }
    this.direct = direct;
    this.#ownNames = own.map(({ name }) => name);
    this.#maxNameTokens = maxNameTokens;
  }

  deferredSpecs(): ToolSpec[] {
    return this.#tools.map(({ spec }) => spec);
  }

  listTokens({ log }: Turn, model: Model): number {
    const list = this.#nameList(this.#catalog, budgetOf(model));
    const { content } = log.state.loaded.toolList ?? list;
    return tokensOfList(isOversized(content, list) ? list.content : content);
  }

  copySpecs(): ToolSpec[] {
    return this.#tools.map(({ spec }) => viewOf(spec));
  }

  offer(attempt: ReplyAttempt, configured: Configured): Configured {
    const { setup, settings, model } = attempt;
    const { config, withheld = [] } = configured;
    const messages = wrapCalls(config.messages, setup.tools);
    // A hook that takes out `find_tools` or `call_tool` takes out every deferred tool too.
    if (this.#ownNames.some((name) => withheld.includes(name)))
      return {
        ...configured,
        config: { ...config, messages },
        withheld: [...new Set(withheld.concat(this.#catalog.names))],
      };

    const hidden = new Set(withheld);
    const { catalog, tools } =
      hidden.size === 0
        ? { catalog: this.#catalog, tools: this.#tools }
        : catalogOf(this.#tools.filter(({ name }) => !hidden.has(name)));
    const list = this.#nameList(catalog, budgetOf(setup.model, settings));
    // A provider can force a call only of a tool that the request declares.
    const choice = config.settings.toolChoice ?? model.settings?.toolChoice;
    const forced = typeof choice === "object" && !hidden.has(choice.name) && this.#deferredTool(choice.name);
    return {
      ...configured,
      config: {
        ...config,
        messages: announce(attempt, messages, list, catalog.positions),
        tools: forced ? [...config.tools, forced.spec] : config.tools,
      },
      offered: config.tools.concat(tools.map(({ spec }) => spec)),
      send: requestUnwrapped,
    };
  }

  #nameList(catalog: Catalog, budget: number): NameList {
    return catalog.nameList(Math.min(this.#maxNameTokens, Math.floor(budget * MAX_LIST_SHARE)));
  }

  #deferredTool(name: string): Tool | undefined {
    const position = this.#catalog.positions.get(name);
    return position === undefined ? undefined : this.#tools[position];
  }

  get size(): number {
    return this.direct.size + this.#tools.length;
  }

  get(name: string): Tool | undefined {
    return this.direct.get(name) ?? this.#deferredTool(name);
  }

  has(name: string): boolean {
    return this.get(name) !== undefined;
  }

  *entries(): MapIterator<[string, Tool]> {
    for (const tool of this.values()) yield [tool.name, tool];
  }

  *keys(): MapIterator<string> {
    yield* this.direct.keys();
    yield* this.#catalog.names;
  }

  *values(): MapIterator<Tool> {
    yield* this.direct.values();
    yield* this.#tools;
  }

  forEach(visit: (tool: Tool, name: string, tools: ReadonlyMap<string, Tool>) => void): void {
    for (const [name, tool] of this) visit(tool, name, this);
  }

  [Symbol.iterator](): MapIterator<[string, Tool]> {
    return this.entries();
  }
}

/**
 * A deferred tool as a hook sees it. There may be thousands, so all steps share the view. A hook that edits every tool's
 * description or schema therefore leaves the view as it is.
 */
const viewOf = memoize(
  (spec: ToolSpec): ToolSpec =>
    Object.freeze({
      name: spec.name,
      get description() {
        return spec.description;
      },
      set description(_ignored) {},
      get parameters() {
        return clone(spec.parameters);
      },
      set parameters(_ignored) {},
    }),
);
