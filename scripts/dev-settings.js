// The settings of `npm start`, in a form that wrangler reads back unchanged.
import { parseEnv } from "node:util";

const FROM_SHELL =
  /^((OPENAI|ANTHROPIC|GOOGLE_GENERATIVE_AI)_(API_KEY|BASE_URL|MODEL|CONTEXT_WINDOW)|MAX_OUTPUT_TOKENS|API_TOKEN|ALLOWED_ORIGINS)$/;

/** What the files say, later ones winning, with the shell's settings over that. */
export function mergeSettings(fileTexts, shell) {
  const given = Object.entries(shell).filter(([name, value]) => FROM_SHELL.test(name) && value.trim() !== "");
  return Object.assign(
    {},
    ...fileTexts.map((text) => parseEnv(text.replace(/^\uFEFF/, ""))),
    Object.fromEntries(given),
  );
}

/** wrangler expands `$` in an env file whatever the quotes, and has no escape for a quote. */
export function toEnvFile(settings) {
  const lines = Object.entries(settings).map(([name, value]) => {
    const quote = ["'", "`"].find((mark) => !value.includes(mark));
    if (!quote) throw new Error(`${name} holds both ' and \`, which wrangler cannot be given. Use another value.`);
    return `${name}=${quote}${value.replaceAll("$", "\\$")}${quote}\n`;
  });
  return lines.join("");
}
