// A script's `files`, for one run.

import { MAX_ATTACHMENTS, MAX_NAME_CHARS } from "../common/limits.ts";
import type { Attachment, NewFile } from "../kernel/events/values.ts";
import type { Runtime } from "../kernel/runtime.ts";
import { nameOf } from "../models/attachments.ts";
import { linesOf, rowsOf } from "../tables/index.ts";
import type { History } from "./history.ts";
import {
  HostError,
  limitFailure,
  type Row,
  ScriptFailed,
  type ScriptHost,
  type ScriptLimits,
} from "./sandbox/index.ts";
import { textOfFile } from "./text.ts";

const MAX_LISTED_NAMES = 20;
/** About how many bytes of XML a byte of a workbook unpacks to. */
const UNPACKED_PER_BYTE = 7;
const MEDIA_TYPES = new Map(
  Object.entries({
    csv: "text/csv",
    tsv: "text/tab-separated-values",
    json: "application/json",
    md: "text/markdown",
    html: "text/html",
    xml: "application/xml",
    ics: "text/calendar",
    svg: "image/svg+xml",
  }),
);

type Written = NewFile & { name: string; data: Uint8Array; size: number };
type Listed = Pick<Attachment, "name" | "mediaType" | "size">;

export interface FileSources {
  runtime: Runtime;
  history: History;
  signal: AbortSignal;
  limits: ScriptLimits;
  /** The text of an earlier result, which a script may read like a file whose name is the call's id. */
  textOfResult(toolCallId: string): Promise<string>;
}

/** A Mac stores accents as separate characters, and a model may change a name's case. */
const looseName = (name: string): string => name.normalize().toLowerCase();

export class ScriptFiles implements Readonly<ScriptHost["files"]> {
  /** These are attached only when the script returns, so a script that runs again attaches nothing twice. */
  readonly written = new Map<string, Written>();
  /** The files of the script's own calls, newest first. */
  readonly #made: Attachment[] = [];
  readonly #sources: FileSources;
  #readBytes = 0;

  constructor(sources: FileSources) {
    this.#sources = sources;
  }

  add(files: Attachment[]): void {
    this.#made.unshift(...files.toReversed());
  }

  async list(): Promise<Listed[]> {
    return Array.from(await this.#byName(), ([name, { mediaType, size }]) => ({ name, mediaType, size }));
  }

  async *text(name: string): AsyncGenerator<string, void> {
    for await (const piece of await this.#open(name)) {
      this.#countRead(piece.length);
      yield piece;
    }
  }

  lines(name: string): AsyncIterable<string> {
    return linesOf(this.text(name));
  }

  rows(name: string, { sheet }: { sheet?: string | number }): AsyncIterable<Row> {
    return rowsOf(this.text(name), { sheet: sheet?.toString() });
  }

  async write(name: string, content: string | Uint8Array): Promise<Listed> {
    const refuse = (why: string): HostError => new HostError("invalid_file", why);
    if (name.trim() === "" || name.length > MAX_NAME_CHARS || /[\p{Cc}/\\]/u.test(name))
      throw refuse('A file needs a short name without a folder, such as "totals.csv".');
    if (content.length === 0) throw refuse("A file cannot be empty.");
    if (!this.written.has(name) && this.written.size >= MAX_ATTACHMENTS)
      throw refuse(`A script can write at most ${MAX_ATTACHMENTS} files.`);
    const isString = typeof content === "string";
    const data = isString ? new TextEncoder().encode(content) : content;
    const extension = /\.(\w+)$/.exec(name)?.[1]?.toLowerCase() ?? "";
    const mediaType = MEDIA_TYPES.get(extension) ?? (isString ? "text/plain" : "application/octet-stream");
    const file = { name, mediaType, size: data.length };
    this.written.set(name, { ...file, data, forModel: false });
    return file;
  }

  async #open(name: string): Promise<AsyncIterable<string> | string[]> {
    const { runtime, signal } = this.#sources;
    const file = await this.#find(name);
    if (typeof file === "string") return [file];
    if ("data" in file) return [new TextDecoder().decode(file.data)];
    return textOfFile(runtime, file, { signal, onConvert: (size) => this.#countRead(size * UNPACKED_PER_BYTE) });
  }

  #countRead(bytes: number): void {
    const { limits } = this.#sources;
    this.#readBytes += bytes;
    if (this.#readBytes > limits.readBytes) throw new ScriptFailed(limitFailure("readBytes", limits));
  }

  async #find(name: string): Promise<Attachment | Written | string> {
    const { history, textOfResult } = this.#sources;
    const isNamed = (file: Attachment): boolean => nameOf(file) === name;
    const exact =
      this.written.get(name) ??
      this.#made.find(isNamed) ??
      (await history.search(() => history.files.find(isNamed) ?? history.results.get(name)));
    if (exact !== undefined) return typeof exact === "object" ? exact : textOfResult(name);
    const all = await this.#byName();
    const names = [...all.keys()];
    const file = all.get(name) ?? all.get(names.find((other) => looseName(other) === looseName(name)) ?? "");
    if (file) return file;
    const known = JSON.stringify(names.slice(0, MAX_LISTED_NAMES));
    const message = `There is no file named ${JSON.stringify(name)} that a script may read. The newest are: ${known}.`;
    throw new HostError("not_found", message);
  }

  /** Every file, newest first. An older file with a name that is taken gets a number, as in "report (2).csv". */
  async #byName(): Promise<Map<string, Attachment | Written>> {
    const { history } = this.#sources;
    await history.search(() => undefined);
    const stored = [...new Map([...this.#made, ...history.files].map((file) => [file.url, file])).values()];
    const ownNames = new Set(stored.map(nameOf));
    const byName = new Map<string, Attachment | Written>([...this.written].reverse());
    for (const file of stored) {
      const own = nameOf(file);
      let name = own;
      for (let count = 2; byName.has(name) || (name !== own && ownNames.has(name)); count++)
        name = own.replace(/(\.\w+)?$/, ` (${count})$1`);
      byName.set(name, file);
    }
    return byName;
  }
}
