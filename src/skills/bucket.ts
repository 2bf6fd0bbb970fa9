import { within } from "../common/async.ts";
import { BoundedCache } from "../common/cache.ts";
import { describeCause, report, TurnlogError } from "../common/error.ts";
import { ToolError } from "../kernel/definition/tool.ts";
import { memoize } from "../models/memoize.ts";
import { isSkillMd, type SkillFile, type SkillFiles } from "./files.ts";
import { SKILL_LIMITS } from "./limits.ts";

/** The part of an R2 bucket that `skillsInBucket` uses. */
export interface SkillBucket {
  list(options: { prefix: string; cursor?: string }): Promise<{ objects: Listed[]; cursor?: string }>;
  get(key: string): Promise<{ arrayBuffer(): Promise<ArrayBuffer> } | null>;
}

interface Listed {
  key: string;
  etag: string;
  size: number;
}

/** The options of `skillsInBucket`. */
export interface SkillsInBucketOptions {
  /** The folder in the bucket that holds the skills. Default: the whole bucket. */
  folder?: string;
  /** Milliseconds for which an isolate uses what it has read, before it looks for changes. Default: a minute. */
  maxAgeMs?: number;
}

interface Reading {
  files: SkillFiles;
  etags: Map<string, string>;
  /** When the bucket was last asked, whether or not it answered. */
  readAt: number;
}

const DEFAULT_MAX_AGE_MS = 60_000;
/** How long a step waits for a folder that has been read before. */
const REFRESH_WAIT_MS = 3_000;
/** A Worker has at most six connections open at once. */
const PARALLEL_READS = 6;
/** The memory that a file or a folder needs apart from its path and its contents. */
const ITEM_BYTES = 200;

/** Only finished readings are shared, because a Worker's promise never settles if the request that made it ends. */
const readingsOf = memoize((_bucket: SkillBucket) => new BoundedCache<Reading>(SKILL_LIMITS.cachedBucketBytes));

/**
 * Reads the skills in an R2 bucket for `skills`. A SKILL.md is fetched again only if it has changed, and any other
 * file only when the model loads it. While the bucket is down, this gives the skills that it read last.
 *
 * @example
 * agent.use(skills(() => skillsInBucket(env.SKILLS, { folder: "support" })));
 */
export async function skillsInBucket(bucket: SkillBucket, options: SkillsInBucketOptions = {}): Promise<SkillFiles> {
  if (!bucket) throw new TurnlogError("misconfigured", "`skillsInBucket` got no bucket: bind one in wrangler.toml.");
  const { folder, maxAgeMs = DEFAULT_MAX_AGE_MS } = options;
  // Without the slash at its end, the folder "ann" would also cover "anna".
  const prefix = folder === undefined ? "" : folder.replace(/^\.?\//, "").replace(/\/?$/, "/");
  const readings = readingsOf(bucket);
  const before = readings.get(prefix);
  const readAt = Date.now();
  if (before && readAt < before.readAt + maxAgeMs) return before.files;

  const read = async (): Promise<SkillFiles> => {
    const objects = await listAll(bucket, prefix);
    const etags = new Map(objects.map(({ key, etag }) => [key, etag]));
    const isSame =
      before?.etags.size === etags.size && objects.every(({ key, etag }) => before.etags.get(key) === etag);
    const files = isSame ? before.files : await readFiles(bucket, objects, before);
    const bytes = objects.reduce(
      (sum, { key, size }) => sum + ITEM_BYTES + key.length + (isSkillMd(key) ? size : 0),
      0,
    );
    readings.set(prefix, { files, etags, readAt }, ITEM_BYTES + bytes);
    return files;
  };
  if (!before) return read();
  const keepLast = (cause: string): SkillFiles => {
    report("skills_unavailable", { folder, cause });
    before.readAt = readAt;
    return before.files;
  };
  const refreshed = read().catch((error: unknown) => keepLast(describeCause(error)));
  return within(refreshed, REFRESH_WAIT_MS, () => keepLast("The bucket is slow to answer."));
}

async function listAll(bucket: SkillBucket, prefix: string): Promise<Listed[]> {
  const objects: Listed[] = [];
  let cursor: string | undefined;
  do {
    const page = await bucket.list({ prefix, cursor });
    // Some tools store an empty object for each folder.
    objects.push(...page.objects.filter(({ key }) => !key.endsWith("/")));
    cursor = page.cursor;
  } while (cursor);
  return objects;
}

async function readFiles(bucket: SkillBucket, objects: Listed[], before: Reading | undefined): Promise<SkillFiles> {
  const files = new Map<string, SkillFile>();
  const waiting = objects.values();
  const readWaiting = async (): Promise<void> => {
    for (const { key, etag } of waiting) {
      const known = before?.etags.get(key) === etag ? before.files[key] : undefined;
      const file = known ?? (isSkillMd(key) ? await (await bucket.get(key))?.arrayBuffer() : readerOf(bucket, key));
      if (file) files.set(key, file);
    }
  };
  await Promise.all(Array.from({ length: PARALLEL_READS }, readWaiting));
  return Object.freeze(Object.fromEntries(files));
}

function readerOf(bucket: SkillBucket, key: string): SkillFile {
  return async () => {
    const object = await bucket.get(key);
    if (!object) throw new ToolError("That file has been deleted.");
    return object.arrayBuffer();
  };
}
