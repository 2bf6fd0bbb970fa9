import { sheetHeading, workbookHeading } from "../../tables/workbook-text.ts";
import type { Conversion } from "../conversion.ts";
import { broken } from "../error.ts";
import { checkLimit, DOCUMENT_LIMITS } from "../limits.ts";
import { readFormats } from "./numbers.ts";
import type { OfficePackage } from "./package.ts";
import { cellText, SharedStrings } from "./shared-strings.ts";
import { readSheet } from "./sheet.ts";
import { isTrue, prefixed, readXml } from "./xml.ts";

/** A workbook's sheets as CSV. Hidden sheets come last, so that the first sheet is one that the user sees. */
export async function* readXlsx(file: OfficePackage, main: string, conversion: Conversion): AsyncGenerator<string> {
  const relationships = await file.relationships(main);
  const sheets: { name: string; isHidden: boolean; path: string }[] = [];
  let is1904 = false;
  await readXml(file.text(main), {
    open(name, attributes, parent) {
      if (name === "workbookPr" && parent === "workbook") is1904 = isTrue(attributes.date1904);
      if (name !== "sheet" || parent !== "sheets") return;
      const part = relationships.get(prefixed(attributes, "id") ?? "");
      const isHidden = (attributes.state ?? "visible") !== "visible";
      if (!part && !isHidden) throw broken();
      // The other kinds of sheet hold a chart, a dialog or a macro.
      if (part?.type !== "worksheet") return;
      checkLimit("sheets", sheets.push({ name: cellText(attributes.name ?? ""), isHidden, path: part.target }));
    },
  });
  sheets.sort((a, b) => Number(a.isHidden) - Number(b.isHidden));

  const [stringsPath] = file.partsOfType(relationships, "sharedStrings");
  const [stylesPath] = file.partsOfType(relationships, "styles");
  const stringBytes = stringsPath ? file.sizeOf(stringsPath) : 0;
  checkLimit(
    "unpackedBytes",
    sheets.reduce((sum, { path }) => sum + file.sizeOf(path), stringBytes),
  );

  const formats = stylesPath ? await readFormats(file.text(stylesPath), is1904) : [];
  const strings = new SharedStrings();
  if (stringsPath) {
    await conversion.reserve(Math.min(stringBytes, DOCUMENT_LIMITS.sharedStringBytes));
    await strings.load(file.text(stringsPath));
  }

  yield workbookHeading(sheets);
  for (const { name, path } of sheets) {
    yield sheetHeading(name);
    yield* readSheet(file, path, { strings, formats });
  }
}
