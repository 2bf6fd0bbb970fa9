// Collects an agent's tools and stores by name, and decides what happens when two have the same name.

import { TurnlogError } from "../../common/error.ts";
import type { Tool } from "./tool.ts";

/**
 * Adds each tool to `direct`, whose definitions a request carries, or to `deferred`. A tool with `isOptional` is added
 * last, and only if no other tool has its name.
 */
export function collectTools(tools: readonly Tool[], direct: Map<string, Tool>, deferred: Tool[]): void {
  const add = (tool: Tool): unknown => (tool.deferred ? deferred.push(tool) : addUnique(direct, tool, "tools"));
  let taken: Set<string> | undefined;
  for (const tool of tools) if (!tool.isOptional) add(tool);
  for (const tool of tools) {
    if (!tool.isOptional) continue;
    taken ??= new Set([...direct.values(), ...deferred].map(({ name }) => name));
    if (!taken.has(tool.name)) add(tool);
    taken.add(tool.name);
  }
}

/** Adds `item` under its name, and throws if a different item has that name. `kind` is a plural, such as "tools". */
export function addUnique<Item extends { name: string }>(items: Map<string, Item>, item: Item, kind: string): void {
  if ((items.get(item.name) ?? item) !== item) {
    throw new TurnlogError("misconfigured", `Two ${kind} are named "${item.name}": rename one.`);
  }
  items.set(item.name, item);
}
