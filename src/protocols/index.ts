import { agUi } from "./ag-ui/index.ts";
import { aiSdk } from "./ai-sdk/index.ts";
import { native } from "./native/index.ts";
import type { Protocol } from "./route.ts";

/** Every wire format. The app takes its routes and its OpenAPI document from here, and the object its ops. */
export const PROTOCOLS: Protocol[] = [native, aiSdk, agUi];
