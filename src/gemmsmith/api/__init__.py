"""The public interface: operands in, a problem to a backend, a result out."""
