// Builds src/scripts/sandbox/*.wasm: QuickJS, changed so that its work and memory are counted and it can pause anywhere.
// The package's build, wrangler and the tests run this file. src/scripts/sandbox/engine.ts is the host's side.
import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const require = createRequire(import.meta.url);
const fromRoot = (path) => fileURLToPath(new URL(`../${path}`, import.meta.url));

/** One unit of fuel. A step is one iteration of any loop in QuickJS, whose interpreter is such a loop too. */
const STEPS_PER_FUEL = 10_000;
/** Copying or filling memory is one instruction of any length, so each 2^5 bytes count as a step. */
const BYTES_PER_STEP_LOG2 = 5;
/** Room for the locals of a paused call stack. V8's own stack, which holds them until then, is no larger. */
const SAVED_STACK_PAGES = 16;

/** quickjs-wasi lets its caller supply imports in WASI's namespace and no other. */
const hostImport = (name, type = "") => `(import "wasi_snapshot_preview1" "${name}" (func $${name} ${type}))`;

/** workerd pauses with JavaScript Promise Integration, which costs nothing while the engine runs. */
const JSPI = {
  file: "jspi.wasm",
  passes: [],
  imports: hostImport("suspend"),
  globals: "",
  pause: "(call $suspend)",
  beforeReport: "",
  beforeJobs: "",
  afterJob: "",
};

/** Node 22 and 24 lack JSPI. Asyncify saves the call stack in memory instead, and makes the engine 2 to 3 times slower. */
const ASYNCIFY = {
  file: "asyncify.wasm",
  passes: ["asyncify"],
  imports: `
    (import "asyncify" "start_unwind" (func $start_unwind (param i32)))
    (import "asyncify" "stop_unwind" (func $stop_unwind))
    (import "asyncify" "start_rewind" (func $start_rewind (param i32)))
    (import "asyncify" "stop_rewind" (func $stop_rewind))`,
  globals: "(global $is_paused (mut i32) (i32.const 0)) (global $saved (mut i32) (i32.const 0))",
  pause: `
    (global.set $is_paused (i32.const 1))
    (i32.store (global.get $saved) (i32.add (global.get $saved) (i32.const 8)))
    (i32.store offset=4 (global.get $saved) (i32.add (global.get $saved) (i32.const ${SAVED_STACK_PAGES * 65_536})))
    (call $start_unwind (global.get $saved))`,
  beforeReport:
    "(if (global.get $is_paused) (then (global.set $is_paused (i32.const 0)) (call $stop_rewind) (return)))",
  beforeJobs: `
    (if (i32.eqz (global.get $saved))
      (then (global.set $saved (i32.shl (memory.grow (i32.const ${SAVED_STACK_PAGES})) (i32.const 16)))))
    (if (global.get $is_paused) (then (call $start_rewind (global.get $saved))))`,
  afterJob: "(if (global.get $is_paused) (then (call $stop_unwind) (return (i32.const 1))))",
};

/** The built files, from the root of `src` or `dist`. */
export const ENGINES = [JSPI, ASYNCIFY].map(({ file }) => `scripts/sandbox/${file}`);

const IMPORTS = [
  // Is given the fuel used since its last call. Answers 0 to go on, 1 to pause, and anything else to trap.
  hostImport("spend_fuel", "(param i32) (result i32)"),
  // Is given the size in pages that the memory would have. Answers 0 to grow, 1 to pause first, and else to refuse.
  hostImport("grow_memory", "(param i32) (result i32)"),
  // Is given `$run_jobs`. JSPI needs the function itself, and the library wraps every export.
  hostImport("provide", "(param funcref)"),
].join("");

const COUNT_STEP = `
  (global.set $steps (i32.sub (global.get $steps) (i32.const 1)))
  (if (i32.lt_s (global.get $steps) (i32.const 0)) (then (call $report)))`;

const countedBulk = (operation) => `
  (func $${operation} (param $to i32) (param $from i32) (param $length i32)
    (global.set $steps (i32.sub (global.get $steps) (i32.shr_u (local.get $length) (i32.const ${BYTES_PER_STEP_LOG2}))))
    (memory.${operation} (local.get $to) (local.get $from) (local.get $length)))`;

/** `$run_jobs` gives 0 when the job queue is empty, -1 when a job threw, and 1 when Asyncify has paused a job. */
const addedCode = (variant, initialize, executeJob) => `
  (global $steps (mut i32) (i32.const 0))
  ${variant.globals}
  ${countedBulk("copy")}
  ${countedBulk("fill")}
  (func $grow (param $pages i32) (result i32) (local $answer i32)
    (local.set $answer (call $grow_memory (i32.add (memory.size) (local.get $pages))))
    (if (i32.gt_u (local.get $answer) (i32.const 1)) (then (return (i32.const -1))))
    (if (local.get $answer) (then (global.set $steps (i32.const 0)) (call $report)))
    (memory.grow (local.get $pages)))
  (func $report (local $answer i32)
    ${variant.beforeReport}
    (local.set $answer (call $spend_fuel
      (i32.div_u (i32.sub (i32.const ${STEPS_PER_FUEL}) (global.get $steps)) (i32.const ${STEPS_PER_FUEL}))))
    (global.set $steps (i32.const ${STEPS_PER_FUEL}))
    (if (i32.eqz (local.get $answer)) (then (return)))
    (if (i32.ne (local.get $answer) (i32.const 1)) (then (unreachable)))
    ${variant.pause})
  (func $run_jobs (result i32) (local $result i32)
    ${variant.beforeJobs}
    (loop $next
      (local.set $result (call ${executeJob}))
      ${variant.afterJob}
      (br_if $next (i32.gt_s (local.get $result) (i32.const 0))))
    (local.get $result))
  (elem declare func $run_jobs)
  (func $initialize (call $provide (ref.func $run_jobs)) (call ${initialize}))`;

/** Binaryen's JavaScript API cannot walk a function's instructions, so the changes are made in the text format. */
function instrument(text, variant) {
  const exported = (name) => new RegExp(`(?<=^\\(export "${name}" \\(func )[^)]+`, "m");
  const [initialize, executeJob] = ["_initialize", "qjs_execute_pending_job"].map(exported);
  return text
    .replace(/^\(loop.*$/gm, (header) => header + COUNT_STEP)
    .replace(/^\(memory\.(copy|fill|grow)$/gm, (_, operation) => `(call $${operation}`)
    .replace(initialize, () => "$initialize")
    .replace(/^\(import /m, (first) => IMPORTS + variant.imports + first)
    .replace(/^\(func /m, (first) => addedCode(variant, initialize.exec(text)[0], executeJob.exec(text)[0]) + first);
}

async function compile(bytes, variant) {
  const { default: binaryen } = await import("binaryen");
  const { MutableGlobals, NontrappingFPToInt, BulkMemory, BulkMemoryOpt, SignExt, ReferenceTypes } = binaryen.Features;
  const original = binaryen.readBinary(bytes);
  const module = binaryen.parseText(instrument(original.emitText().replace(/^ +/gm, ""), variant));
  original.dispose();
  module.setFeatures(MutableGlobals | NontrappingFPToInt | BulkMemory | BulkMemoryOpt | SignExt | ReferenceTypes);
  binaryen.setOptimizeLevel(2);
  // No import pauses the engine under Asyncify. Only `$report` does.
  binaryen.setPassArgument("asyncify-ignore-imports", "1");
  module.runPasses(variant.passes);
  const binary = module.emitBinary();
  module.dispose();
  if (!WebAssembly.validate(binary)) throw new Error(`${variant.file} is not valid WebAssembly.`);
  return binary;
}

/** Leaves a file that is up to date alone, because the dev server builds again whenever a source is written. */
function write(path, bytes) {
  if (existsSync(path) && readFileSync(path).equals(bytes)) return;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(`${path}.${process.pid}`, bytes);
  renameSync(`${path}.${process.pid}`, path);
}

export default async function buildEngine() {
  const original = readFileSync(require.resolve("quickjs-wasi/quickjs.wasm"));
  const key = createHash("sha256")
    .update(original)
    .update(readFileSync(fileURLToPath(import.meta.url)))
    .update(require("../package.json").devDependencies.binaryen)
    .digest("hex");
  for (const variant of [JSPI, ASYNCIFY]) {
    const cached = fromRoot(`node_modules/.cache/turnlog/${key.slice(0, 16)}-${variant.file}`);
    if (!existsSync(cached)) write(cached, await compile(original, variant));
    write(fromRoot(`src/scripts/sandbox/${variant.file}`), readFileSync(cached));
  }
}

if (import.meta.url === pathToFileURL(process.argv[1]).href) await buildEngine();
