// Type-checks the manual's samples against the source, and follows its relative links.
// Usage: npm run check:docs [-- page ...], where a page is a path or a name such as `tools`.
import { spawnSync } from "node:child_process";
import { existsSync, globSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { marked, type Token } from "marked";

interface Sample {
  page: string;
  /** The line of the opening fence. */
  line: number;
  extension: string;
  code: string;
}

const root = dirname(import.meta.dirname);

/** Cloudflare's globals and the DOM's contradict each other, so a sample has to pass with one or the other. */
const WORKER = { lib: ["es2024"], types: ["@cloudflare/workers-types"] };
const BROWSER = { lib: ["es2024", "dom"], types: [] };

const sourceErrors = new Set<string>();

/** The code, headings and links of a page, each with the line that it starts on. */
function tokensOf(page: string): { token: Token; line: number }[] {
  const text = readFileSync(page, "utf8");
  const found: { token: Token; line: number }[] = [];
  let at = 0;
  void marked.walkTokens(marked.lexer(text), (token) => {
    if (!["code", "heading", "link", "image"].includes(token.type)) return;
    const [start = ""] = token.raw.split("\n");
    const index = text.indexOf(token.type === "code" && token.lang ? `\`\`\`${token.lang}` : start, at);
    if (index >= 0) at = index + 1;
    found.push({ token, line: text.slice(0, at).split("\n").length });
  });
  return found;
}

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(page: string): string[] {
  const slugs = tokensOf(page).flatMap(({ token }) => {
    if (token.type !== "heading") return [];
    const words = token.text.replace(/\]\(.*?\)/g, "").toLowerCase();
    return [words.replace(/[^\p{L}\p{N} _-]/gu, "").replaceAll(" ", "-")];
  });
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier === 0 ? slug : `${slug}-${earlier}`;
  });
}

function brokenLinks(page: string): string[] {
  return tokensOf(page).flatMap(({ token, line }) => {
    if ((token.type !== "link" && token.type !== "image") || URL.canParse(token.href)) return [];
    const [path, anchor] = decodeURI(token.href).split("#");
    const target = path ? join(dirname(page), path) : page;
    if (!existsSync(target)) return [`${page}:${line}: ${token.href} does not exist`];
    const isMissing = anchor && target.endsWith(".md") && !anchorsOf(target).includes(anchor);
    return isMissing ? [`${page}:${line}: ${target} has no heading #${anchor}`] : [];
  });
}

function samplesOf(page: string): Sample[] {
  return tokensOf(page).flatMap(({ token, line }) => {
    const extension = token.type === "code" && /^tsx?\b/.exec(token.lang ?? "")?.[0];
    return extension ? [{ page, line, extension, code: token.text }] : [];
  });
}

/** The errors of each sample that has any. */
function typeErrors(samples: Sample[], globals: object): Map<Sample, string[]> {
  const errors = new Map<Sample, string[]>();
  if (samples.length === 0) return errors;
  // The folder is inside the checkout, so that the samples find its packages.
  mkdirSync(join(root, ".wrangler"), { recursive: true });
  const folder = mkdtempSync(join(root, ".wrangler", "samples-"));
  const files = samples.map(({ extension, code }, index) => {
    writeFileSync(join(folder, `${index}.${extension}`), code);
    return `${index}.${extension}`;
  });
  const compilerOptions = { ...globals, module: "preserve", moduleDetection: "force", jsx: "react-jsx" };
  const config = { extends: join(root, "tsconfig.json"), compilerOptions, files, include: [] };
  writeFileSync(join(folder, "tsconfig.json"), JSON.stringify(config));
  const { stdout, stderr, status, error } = spawnSync("tsc", ["--pretty", "false"], { cwd: folder, encoding: "utf8" });
  rmSync(folder, { recursive: true });
  if (error || (status !== 0 && !stdout)) throw error ?? new Error(stderr);

  for (const message of stdout.split(/\n(?=\S)/).filter(Boolean)) {
    const [, index, line, text] = /^(\d+)\.tsx?\((\d+),\d+\): (.*)/s.exec(message.trimEnd()) ?? [];
    const sample = samples[Number(index)];
    if (!sample) sourceErrors.add(`Not in a sample: ${message.trimEnd().replace("../../", "")}`);
    else errors.set(sample, [...(errors.get(sample) ?? []), `${sample.page}:${sample.line + Number(line)}: ${text}`]);
  }
  return errors;
}

function brokenSamples(samples: Sample[]): string[] {
  const inWorker = typeErrors(samples, WORKER);
  const others = [...inWorker.keys()].filter(({ code }) => !/"(turnlog\/worker|cloudflare:)/.test(code));
  const inBrowser = typeErrors(others, BROWSER);
  return [...inWorker].flatMap(([sample, errors]) => {
    const otherwise = others.includes(sample) ? (inBrowser.get(sample) ?? []) : errors;
    return otherwise.length < errors.length ? otherwise : errors;
  });
}

const named = process.argv.slice(2).map((name) => (existsSync(name) ? name : `docs/${name.replace(/\.md$/, "")}.md`));
const pages = (named.length > 0 ? named : globSync(["*.md", "docs/*.md", "examples/{,*/}README.md"])).map((page) =>
  relative(".", resolve(page)),
);
const samples = pages.flatMap(samplesOf);
const problems = [...pages.flatMap(brokenLinks), ...brokenSamples(samples), ...sourceErrors];
for (const problem of problems) console.error(problem);
console.log(`${pages.length} pages, ${samples.length} samples, ${problems.length} problems`);
process.exitCode = problems.length > 0 ? 1 : 0;
