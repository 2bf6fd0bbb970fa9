// LiveMCPBench's tools and tasks. They are another project's data, so they are not kept here.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { JSONSchema7 } from "ai";

export interface ListedTool {
  /** The server's and the tool's name together. */
  id: string;
  name: string;
  description: string | null;
  inputSchema: JSONSchema7 & Record<string, unknown>;
}

export interface Task {
  /** The searches that the model made in the recorded run. */
  queries: string[];
  /** The `name` of each tool that the task needs. */
  right: string[];
}

export interface Catalog {
  tools: ListedTool[];
  tasks: Task[];
}

export function readCatalog(folder: string): Catalog {
  const read = (name: string) => JSON.parse(readFileSync(join(folder, name), "utf8"));
  return { tools: read("tools.json"), tasks: read("tasks.json") };
}
