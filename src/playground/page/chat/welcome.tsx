import type { VNode } from "preact";
import { LOGO, SETTINGS } from "../document.ts";

export function Welcome({ onPick }: { onPick(content: string): unknown }): VNode {
  return (
    <div class="welcome">
      <img src={LOGO} alt="" width={48} height={48} />
      <h2>Every turn is a log</h2>
      <p>Send a message, and watch its events arrive. Reload or open a second tab: the turn carries on.</p>
      <div>
        {SETTINGS.suggestions?.map(({ label, content }) => (
          <button key={label} type="button" onClick={() => onPick(content)}>
            <b>{label}</b> {content}
          </button>
        ))}
      </div>
    </div>
  );
}
