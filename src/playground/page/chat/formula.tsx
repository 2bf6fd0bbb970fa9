import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import temml from "temml";
import type { FormulaToken } from "./markdown-parser.ts";

/** The largest size that a formula may ask for, in em and in points. */
const MAX_SIZE: [number, number] = [20, 200];

/** LaTeX as MathML. Temml builds elements and parses no HTML, and by default refuses links, images and styles. */
export function Formula({ tex, raw, isDisplayed }: Pick<FormulaToken, "tex" | "raw" | "isDisplayed">): VNode {
  const ref = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    if (!ref.current) return;
    try {
      temml.render(tex, ref.current, { displayMode: isDisplayed, throwOnError: true, maxSize: MAX_SIZE });
    } catch {
      ref.current.textContent = raw;
    }
  }, [raw]);
  return <span ref={ref} class={isDisplayed ? "formula displayed" : "formula"} />;
}
