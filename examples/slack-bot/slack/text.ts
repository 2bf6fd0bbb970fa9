// Makes the model's text safe and short enough for Slack's messages.

/** Shows JSON as it will run: Slack formats nothing in a code block, and no character can end the block or be invisible. */
export function asCode(json: string): string {
  const hex = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `\`\`\`${json.replace(/[`\p{Cf}]/gu, (char) => char.split("").map(hex).join(""))}\`\`\``;
}

const LINK_OR_MARKUP = /(https?:\/\/(?:\([^\s<>|`()]*\)|[^\s<>|`*"\\()])+(?<=[\p{L}\d/=_)-]))|[&<>]/gu;
/** A part ends at a line's end if it can, or else at a word's, and never inside a link, an escape or a character. */
const PART =
  /(?:(?<=\n)[ \t]{1,40})?\S(?:.{0,2950}$|.{2000,2950}(?=\n)|.{0,2950}(?=\s)|.{0,2950}(?<!&\w{0,3}|[\ud800-\udbff]|<[^>]*))/gs;

/** Escapes text, and cuts it to the 3,000 characters of a block. With `<` escaped and `verbatim` set, it mentions nobody. */
export function partsOf(text: string): string[] {
  const escaped = text.replace(LINK_OR_MARKUP, (match, url) => {
    const safe = match.replaceAll("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;");
    return url && safe.length < 2_900 ? `<${safe}>` : safe;
  });
  // A code block that a part leaves open is closed there, and opened again in the next part.
  let fence = "";
  return (escaped.match(PART) ?? []).map((part) => {
    const opened = fence + part;
    fence = opened.split("```").length % 2 ? "" : "```";
    return opened + fence;
  });
}
