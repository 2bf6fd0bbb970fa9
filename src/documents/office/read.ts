import type { Conversion } from "../conversion.ts";
import { unsupported } from "../error.ts";
import { checkLimit } from "../limits.ts";
import { readDocx } from "./docx.ts";
import { OfficePackage } from "./package.ts";
import { readPptx } from "./pptx.ts";
import { readXlsx } from "./xlsx.ts";
import { parseXml } from "./xml.ts";

export async function* readOffice(bytes: Uint8Array, conversion: Conversion): AsyncGenerator<string> {
  checkLimit("officeBytes", bytes.length);
  const file = await OfficePackage.open(bytes, conversion);
  const [main] = file.partsOfType(await file.relationships(""), "officeDocument");
  if (!main) throw unsupported();
  const root = await rootOf(file, main);
  if (root === "workbook") yield* readXlsx(file, main, conversion);
  else if (root === "document") yield* readDocx(file, main);
  else if (root === "presentation") yield* readPptx(file, main);
  else throw unsupported();
}

async function rootOf(file: OfficePackage, path: string): Promise<string | undefined> {
  let root: string | undefined;
  const open = (name: string): void => {
    root ??= name;
  };
  for await (const _ of parseXml(file.peek(path), { open })) if (root) break;
  return root;
}
