import { render } from "preact";
import { setClock } from "./clock.ts";
import { keepFocus } from "./focus.tsx";
import { Gate } from "./gate.tsx";

setClock().catch(console.error);
keepFocus();
render(<Gate />, document.body);
