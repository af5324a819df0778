import js from "@eslint/js";
import globals from "globals";

export default [
  // Scripts with no extension, which ESLint skips by default.
  { files: ["**/!(*.*)"] },
  js.configs.recommended,
  {
    languageOptions: { globals: globals.node },
    rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" },
  },
];
