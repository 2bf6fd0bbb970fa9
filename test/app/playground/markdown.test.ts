import { expect, test } from "vitest";
import { lex } from "../../../src/playground/page/chat/markdown-parser.ts";

/** The text, with each formula and each emphasis in a tag of its type. */
const outline = (tokens) =>
  tokens
    .map(({ type, tokens: inner, items, raw, tex, isDisplayed }) => {
      if (type === "formula") return `<${isDisplayed ? "display" : "inline"} ${tex.trim()}>`;
      const text = (inner ?? items) ? outline(inner ?? items) : raw;
      return ["em", "strong", "del"].includes(type) ? `<${type} ${text}>` : text;
    })
    .join("");

test.each([
  "(1+2)*3*4",
  "2*pi*r",
  "a*b + c*d",
  "x**2 + y**2",
  "a[0]*a[1]*2",
  "2*-3*4",
  "5~10 or 20~30",
  "It costs $5 to $10, or $5-$10, and US$20.",
  "Use $HOME/$USER or `$a$`",
  "Pay $5 or run `echo x$`",
  "$$ is cheap\n\nand $$ is too",
])("%j stays as it is written", (text) => {
  expect(outline(lex(text))).toBe(text);
});

test.each([
  ["**注意：**这是", "<strong 注意：>这是"],
  ["これは*重要*です", "これは<em 重要>です"],
  ["*one* (**2*pi*r**) ~~gone~~", "<em one> (<strong 2*pi*r>) <del gone>"],
  ["**Total:** 3*4*5", "<strong Total:> 3*4*5"],
  ["$a_1*b_1*c$, and \\(x_i + y_i\\)", "<inline a_1*b_1*c>, and <inline x_i + y_i>"],
  ["面积$S=\\pi r^2$是", "面积<inline S=\\pi r^2>是"],
  ["So $$x^2$$ holds", "So <display x^2> holds"],
  ["So:\n\\[\na\n=\nb \\\\[2pt]\n- c\n\\]\nDone", "So:<display a\n=\nb \\\\[2pt]\n- c>Done"],
  ["1. First\n   $$\n   a\n   + b\n   $$", "First<display a\n+ b>"],
])("%j is read as %j", (text, expected) => {
  expect(outline(lex(text))).toBe(expected);
});
