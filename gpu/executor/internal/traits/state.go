package traits

import "github.com/clfleet/clfleet/gpu/internal/csource"

// A variable is one that keeps its value from one launch to the next.
type variable struct {
	kind string
	pos  csource.Pos
	rank int // how many subscripts lead to one element
}

func isConst(name string) bool {
	return name == "const" || name == "constant" || name == "__constant" || name == "constexpr"
}

func (p *Program) declareStatics(body tokens) {
	for at, t := range body {
		if t.Text == "static" {
			p.declare(body.statementAround(at), "static variable")
		}
	}
}

// declare notes the types of a declaration, or its variables that are not constant.
func (p *Program) declare(declaration tokens, kind string) {
	if declaration.startsWith("using") {
		return
	}
	isTypedef := declaration.until("{", "=").has("typedef")
	if isTypedef {
		p.typedefs.read(declaration)
	}
	if isTypedef && declaration.until("{").has("local", "__local") && p.declaresValue(declaration) {
		p.doubt(declaration[0]) // local variables can then be declared without the word
	}
	parts := declaration.list()
	for i, d := range p.declarators(declaration) {
		initialiser := parts[i][len(parts[i].until("=")):]
		p.initialisers = append(p.initialisers, initialiser...)
		rank, constant := min(d.base.rank+d.rank, unknownRank), d.isConstant()
		if initialiser.pointsToLiteral() {
			rank, constant = unknownRank, false
		}
		switch name := d.name.Text; {
		case name == "" && d.base.named && !d.compound:
			p.doubt(parts[i][0])
		case name == "" || d.function:
		case isTypedef:
			p.typeRanks[name] = rank
		case !constant:
			p.variables[name] = variable{kind, d.name.Pos, max(rank, p.variables[name].rank)} // several functions may each have one
			note(&p.lasting, d.name, name+" is a "+kind+" that kernels may write")
		}
	}
}

// pointsToLiteral reports whether an initialiser takes the address of a compound literal that can be written.
func (ts tokens) pointsToLiteral() bool {
	for at := 1; at < len(ts); at++ {
		if !ts[at:].startsWith("(") {
			continue
		}
		typeName := ts[at:].group()
		addressed := typeName.has("[") || ts[at-1:].startsWith("&")
		if addressed && ts[at+len(typeName):].startsWith("{") && !typeName.has("const", "constant", "__constant") {
			return true
		}
	}
	return false
}

var (
	// transparent leave their operand something that can be assigned to.
	transparent = []string{"__extension__", "__real__", "__real", "__imag__", "__imag"}
	// expressionKeywords are those that an expression may follow.
	expressionKeywords = append([]string{"return", "else", "do", "case"}, transparent...)
	assignments        = []string{"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>=", "++", "--"}
)

// stateWrite finds a use of a lasting variable that is more than reading one value.
func (p *Program) stateWrite(body tokens) *Finding {
	for at, t := range body {
		v, lasting := p.variables[t.Text]
		if !lasting || at == 0 || body[at-1:].startsWith(".", "->") || body.declares(at) {
			continue
		}
		before := at - 1
		for before > 0 && (body[before:].startsWith("(") || body[before:].startsWith(transparent...)) {
			before--
		}
		after, subscripts := body[at+1:], 0
		for after.startsWith("[", ")") {
			if after.startsWith("[") {
				subscripts++
			}
			after = after[len(after.group()):]
		}
		addressed := subscripts < v.rank || body.takesAddress(before)
		changed := after.startsWith(assignments...) || body[before:].startsWith("++", "--")
		if addressed || changed || after.startsWith(".") {
			return &Finding{v.pos, t.Text + " is a " + v.kind + " that kernels may write"}
		}
	}
	return nil
}

// declares reports whether the name at a token is being declared, rather than used.
func (ts tokens) declares(at int) bool {
	previous := ts[at-1:]
	return csource.IsName(previous[0].Text) && !previous.startsWith(expressionKeywords...)
}

// takesAddress reports whether a token may be the & of an address. After a name, a
// number or a subscript it is a bitwise and; after a ) it may follow a cast.
func (ts tokens) takesAddress(at int) bool {
	if at == 0 || !ts[at:].startsWith("&") {
		return false
	}
	previous := ts[at-1:]
	operand := csource.IsWord(previous[0].Text) && !previous.startsWith(expressionKeywords...)
	return !operand && !previous.startsWith("]")
}
