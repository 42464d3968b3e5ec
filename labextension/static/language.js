// Highlighting, indentation and commenting for a cell that starts with one of cudamagic's cell magics.

// Comments may come before the magic, as in magics/cells.py.
const CUDA_CELL =
  /^(?:[^\S\n]*(?:(?:#[ @|]|\/\/).*)?\n)*[^\S\n]*%%(?:(?:cuda_launch|cuda_group_save|cuda|cu)(?!\S)|(?:write)?file .*\.cuh?(?!\S))/;
const SEARCHED_CHARACTERS = 2000;

const KEYWORDS = `alignas alignof asm auto break case catch class const const_cast constexpr continue decltype default
  delete do else enum explicit extern false for friend goto if inline mutable namespace new noexcept nullptr operator
  private protected public register reinterpret_cast return sizeof static static_assert static_cast struct switch
  template this throw true try typedef typename union using virtual volatile while
  bool char double float int long short signed unsigned void`;
const NAMES = [
  [new RegExp(`^(?:${KEYWORDS.replace(/\s+/g, "|")}|__\\w+__)$`), "keyword"],
  [/^(?:dim3|\w+_t|_*half2?|_*nv_bfloat162?|(?:u?(?:char|short|int|long|longlong)|float|double)[1-4])$/, "keyword"],
  [/^(?:threadIdx|blockIdx|blockDim|gridDim|warpSize|printf|__\w+|(?:atomic|cuda)[A-Z]\w*)$/, "variableName.standard"],
];

function blockComment(stream, state) {
  state.inComment = !stream.match(/^.*?\*\//);
  if (state.inComment) stream.skipToEnd();
  return "comment";
}

function magicLine(stream, state) {
  stream.skipToEnd();
  state.inMagic = stream.string.trimEnd().endsWith("\\");
  state.inBody = true;
  return "meta";
}

function token(stream, state) {
  if (state.inComment) return blockComment(stream, state);
  if (stream.eatSpace()) return null;
  if (state.inMagic || (!state.inBody && stream.match("%%"))) return magicLine(stream, state);
  if (stream.match(state.inBody ? /^\/\/.*/ : /^.+/)) return "comment";
  if (stream.match("/*")) return blockComment(stream, state);
  if (stream.match(/^#\s*include\s*(?:<[^>]*>)?/) || stream.match(/^#\s*\w*/)) return "meta";
  if (stream.match(/^\.?\d(?:[eEpP][+-]|'\w|[\w.])*/)) return "number";
  if (stream.match(/^"(?:\\.|[^"\\])*"?/) || stream.match(/^'(?:\\.|[^'\\])+'/)) return "string";
  if (stream.match(/^[\p{L}_$][\p{L}\d_$]*/u)) {
    return NAMES.find(([pattern]) => pattern.test(stream.current()))?.[1] ?? "variableName";
  }
  if (stream.match(/^[-+*%&|^<>=!?~]+|^\//)) return "operator";
  const character = stream.next();
  if ("([{".includes(character)) state.indents.push(stream.indentation());
  else if (")]}".includes(character)) state.indents.pop();
  return null;
}

// One step in from the line of the innermost open bracket.
function indent(state, textAfter, context) {
  if (state.inComment) return null;
  return state.indents.length ? state.indents.at(-1) + (/^[)\]}]/.test(textAfter) ? 0 : context.unit) : 0;
}

// Returns a function that makes the extension for an editor, given its first text.
export function cudaLanguage({ Compartment, EditorState, Prec, StreamLanguage }) {
  const cuda = Prec.highest(
    StreamLanguage.define({
      name: "cuda",
      startState: () => ({ inBody: false, inMagic: false, inComment: false, indents: [] }),
      token,
      indent,
      languageData: {
        commentTokens: { line: "//", block: { open: "/*", close: "*/" } },
        indentOnInput: /^\s*[)\]}]$/,
      },
    }),
  );
  const python = []; // nothing is laid over the kernel's own language
  const slot = new Compartment();
  const choose = (text) => (CUDA_CELL.test(text) ? cuda : python);
  const follow = EditorState.transactionExtender.of(({ docChanged, newDoc, startState }) => {
    const wanted = docChanged && choose(newDoc.sliceString(0, SEARCHED_CHARACTERS));
    return wanted && wanted !== slot.get(startState) ? { effects: slot.reconfigure(wanted) } : null;
  });
  return (text) => [slot.of(choose(text.slice(0, SEARCHED_CHARACTERS))), follow];
}
