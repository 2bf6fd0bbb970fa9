import { skills } from "turnlog/skills";
import { expect, test } from "vitest";
import { skillMd, withSkills } from "./support.ts";

const plain = skillMd("refunds", "Für Rückgaben.", "First.\n\n---\n\nSecond.");
const bytes = (text: string, encoding: BufferEncoding = "utf8") => Buffer.from(text, encoding);
const withFields = (fields: string) => plain.replace("name: refunds", `name: refunds\n${fields}`);

test.each([
  ["CRLF", plain.replaceAll("\n", "\r\n")],
  ["CR", plain.replaceAll("\n", "\r")],
  ["a byte order mark", `\uFEFF${plain}`],
  ["a byte order mark, as bytes", bytes(`\uFEFF${plain}`)],
  ["UTF-16", bytes(`\uFEFF${plain}`, "utf16le")],
  ["an ArrayBuffer", new TextEncoder().encode(plain).buffer],
  ["blank lines and comments first", `\n<!-- Generated.\n---\n-->\n<!-- MIT -->\n\n${plain}`],
  ["spaces at the ends of its front matter's lines", plain.replace(/^(---|name.*|desc.*)\n(?!\nSecond)/gm, "$1 \t\n")],
  ["no name", plain.replace("name: refunds\n", "")],
  ["comments", plain.replace("refunds\n", "refunds # the id\n# a note\n").replace("gaben.", "gaben. # later")],
  ["keys in capitals", plain.replace("name", "Name").replace("description", "Description")],
  ["no space after a colon", plain.replace("description: ", "description:")],
  ["unknown keys", withFields("license: MIT\nallowed-tools: Bash(git:*) Read\nmetadata:\n  name: x\n  description: y")],
  [
    "unknown keys that are not YAML",
    withFields("argument-hint: [a] [b|c]\nglobs: *.ts\nmetadata:\n\tv: 1\nv: 1\nv: 2"),
  ],
  ["indented front matter", plain.replace(/^(name|description)/gm, "  $1")],
  ["indented front matter that is not YAML", withFields("hint: [a] [b]").replace(/^(name|hint|description)/gm, "  $1")],
  ["no-break spaces after its dashes", plain.replace(/^---\n(?!\nSecond)/gm, "---\u00A0\n")],
  ["JSON", plain.replace(/name.*\n.*/, '{ "name": "refunds", "description": "Für Rückgaben." }')],
])("a SKILL.md loads with %s", async (_, file) => {
  const { prompt, load } = withSkills({ "refunds/SKILL.md": file });
  expect((await prompt()).split("\n").slice(1)).toEqual(["- refunds: Für Rückgaben."]);
  expect((await load({ name: "refunds" })).result).toBe("First.\n\n---\n\nSecond.");
});

test.each([
  [">\n  One\n  two.", "One two."],
  [">-\n  Use when: one\n\n  #two.", "Use when: one #two."],
  ["|\n  One\n  two.", "One two."],
  [">\n\tOne\n\ttwo.", "One two."],
  [">- One two.", "One two."],
  ["One\n  two.", "One two."],
  ["One\ntwo, at\nhttps://example.com", "One two, at https://example.com"],
  ["Use when: asked. Triggers: 'a', \"b\"", "Use when: asked. Triggers: 'a', \"b\""],
  ["Use it\n  when: asked", "Use it when: asked"],
  ["\n  Use when: asked", "Use when: asked"],
  ["Ends in a colon:", "Ends in a colon:"],
  ["Posts to #general, in C#.", "Posts to #general, in C#."],
  ['"Say \\"no\\": #1" # why', 'Say "no": #1'],
  ["'It''s fine'", "It's fine"],
  ["'It's fine'", "'It's fine'"],
  ['"Say "no" to C:\\Users"', '"Say "no" to C:\\Users"'],
  ['"Refund" or "return"', '"Refund" or "return"'],
  ["[Beta] Refunds", "[Beta] Refunds"],
  ["**Always** use this", "**Always** use this"],
  ["`git` and @mentions", "`git` and @mentions"],
  ["!important rules", "!important rules"],
  ["#general posts", "#general posts"],
  ["&more of this", "&more of this"],
  ["Posts to #general\nx.y: z", "Posts to #general"],
  ["2024", "2024"],
  ["处理退款：当用户要求时", "处理退款：当用户要求时"],
])("the description %j is read as it was meant", async (written, meant) => {
  for (const other of ["license: MIT", "argument-hint: [a] [b]"]) {
    const text = `---\nname: 007\ndescription: ${written}\n${other}\n---\nBody`;
    expect((await withSkills({ "a/SKILL.md": text }).prompt()).split("\n").slice(1)).toEqual([`- 007: ${meant}`]);
  }
});

test("a description with a # ends before a key that has spaces", async () => {
  const text = skillMd("a", "Posts to #general at once.\nwhen to use: always");
  expect(await withSkills({ "a/SKILL.md": text }).prompt()).toMatch(/- a: Posts to #general at once\.$/);
});

test.each([
  ["", "has no front matter"],
  ["# Refunds\n\n---\ndescription: x\n---", "has no front matter"],
  ["---\nname: a\ndescription: b\n\n# Steps", 'needs a line with "---"'],
  ["---\n---\nBody", "needs a `description`"],
  ["---\nname: a\ndescription:\n---", "needs a `description`"],
  ["---\nname: a\ndescription: >\n---", "needs a `description`"],
  ["---\n- a\n- b\n---", "needs a `description`"],
  ['---\nname: a\ndescription: "Open\n---', 'has no closing " in its `description`'],
  ["---\nname: [a\ndescription: b\n---", "has no closing ] in its `name`"],
  ["---\nname: a\ndescription: [TODO: say what it does]\n---", "needs a text as its `description`"],
  ["---\nname: a\ndescription: b\ndescription: c\n---", "has `description` twice"],
  [skillMd("a".repeat(129)), "needs a `name` of 1 to 128 characters"],
  [bytes(plain, "latin1"), "is not text in UTF-8"],
  [{ default: plain }, "needs to be given as text or bytes"],
])("the error for a broken SKILL.md names the file (%#)", (file, problem) => {
  expect(() => skills({ "good/SKILL.md": plain, "team/bad/SKILL.md": file })).toThrow(
    `The skill file "team/bad/SKILL.md" ${problem}`,
  );
});
