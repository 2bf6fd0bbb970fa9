import type { VNode } from "preact";

const SUGGESTIONS = [
  ["Call tools", "What is (2 + 3) * 7? What time is it in Asia/Tokyo?"],
  ["Write to a store", "Remember that the launch is on Friday"],
  ["Approve a call", "Clear my notes"],
  ["Reload in mid-reply", "Count to 300"],
] as const;

export function Welcome({ onPick }: { onPick(content: string): unknown }): VNode {
  return (
    <div class="welcome">
      <img src="/icon.svg" alt="" width={48} height={48} />
      <h2>Every turn is a log</h2>
      <p>Send a message, and watch its events arrive. Reload or open a second tab: the turn carries on.</p>
      <div>
        {SUGGESTIONS.map(([label, content]) => (
          <button key={label} type="button" onClick={() => onPick(content)}>
            <b>{label}</b> {content}
          </button>
        ))}
      </div>
    </div>
  );
}
