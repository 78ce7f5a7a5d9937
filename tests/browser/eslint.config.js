import js from "@eslint/js";

// TypeScript knows which names a browser and Node define.
export default [js.configs.recommended, { rules: { "no-undef": "off" } }];
