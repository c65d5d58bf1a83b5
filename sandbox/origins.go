package sandbox

// Setting names part of a Policy: a field by its flag, and for a list one of its values.
type Setting struct{ Flag, Value string }

// Origins says where settings came from. Its zero value knows none.
type Origins struct {
	own  map[Setting]string
	base *Origins // shared with other clones, since a policy can have thousands of settings and hundreds of gates
}

// Set replaces a setting's origin. "" means the default.
func (o *Origins) Set(setting Setting, origin string) {
	if o.own == nil {
		o.own = map[Setting]string{}
	}
	o.own[setting] = origin
}

func (o Origins) of(setting Setting) string {
	if origin, set := o.own[setting]; set || o.base == nil {
		return origin
	}
	return o.base.of(setting)
}
