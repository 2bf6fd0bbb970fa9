// scripts/build-playground.js makes built.js from page/.
export const SCRIPT: string;
export const STYLE: string;
/** A `data:` URL. */
export const ICON: string;
/** The Content-Security-Policy, which allows only this script and this style. */
export const POLICY: string;
