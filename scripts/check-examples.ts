// Copies each example out of the packed package, installs its dependencies and builds it, as a user would.
// With arguments, it checks only the examples of those names.
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import manifest from "../package.json" with { type: "json" };
import { install, root, run, scratch, tarball } from "./packed.ts";

const named = process.argv.slice(2);
// The list comes from the checkout, so that an example which is missing from the package fails the check.
const folders = readdirSync(join(root, "examples"), { withFileTypes: true }).filter((entry) => entry.isDirectory());

run(scratch, "tar", "-xzf", tarball, "package/examples");
for (const name of named.length > 0 ? named : folders.map((folder) => folder.name)) {
  const project = join(scratch, name);
  cpSync(join(scratch, "package/examples", name), project, { recursive: true });
  // The tarball replaces this dependency, so the install cannot show that its version is wrong.
  const { dependencies } = JSON.parse(readFileSync(join(project, "package.json"), "utf8"));
  assert.equal(
    dependencies.turnlog,
    `^${manifest.version}`,
    `examples/${name} must depend on this version of turnlog.`,
  );
  install(project, tarball);
  run(project, "npm", "run", "build");
  rmSync(project, { recursive: true });
  console.log(`examples/${name} installs and builds outside the checkout.`);
}
