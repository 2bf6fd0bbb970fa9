import { scripts } from "turnlog/scripts";
import { skills } from "turnlog/skills";
import { expect, test } from "vitest";
import { converse } from "../agent/support.ts";
import { descsOf } from "../support/events.ts";
import { skillMd } from "./support.ts";

test("a script gets the whole of a skill's file, which the model does not read, and nothing outside the skill", async () => {
  const files = {
    "rates/SKILL.md": skillMd("rates"),
    "rates/assets/rates.json": JSON.stringify(Array(50_000).fill({ rate: 2 })),
    "payroll.csv": "SECRET",
  };
  const code = `
    const load = (file) => tools.load_skill({ name: "rates", file });
    const rates = JSON.parse(await load("assets/rates.json"));
    await load();
    return [rates.reduce((sum, { rate }) => sum + rate, 0), await load("../payroll.csv").catch(() => "refused")];`;
  const { chat, model } = converse([{ toolCalls: [{ name: "run_script", arguments: { code } }] }, "Done."], {
    install: (agent) => agent.use(skills(files)).use(scripts()),
  });
  await chat.userMessage("Add up the rates");
  expect(descsOf(chat.log(), "PostToolCall").at(-1).rendered).toMatch(/100000,\s*"refused"/);
  expect(JSON.stringify(model.requests[1].messages)).not.toMatch(/rate\\":2|The steps of rates/);
});
