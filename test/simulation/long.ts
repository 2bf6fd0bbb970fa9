// npm run test:simulation -- [scripts] [seed]
import { checkReplay as check } from "./replay-checks.ts";
import { familyScripts } from "./script.ts";
import { simulate } from "./simulate.ts";

const scripts = Number(process.argv[2] ?? 1_000);
const seed = Number(process.argv[3] ?? Date.now() % 1_000_000);
console.log(`Playing ${scripts} scripts from seed ${seed}.`);
console.log(`${await simulate(seed, scripts, { check })} histories held.`);
console.log(
  `${await simulate(seed, Math.ceil(scripts / 4), { kind: familyScripts, check })} with jobs and sub-agents held.`,
);
