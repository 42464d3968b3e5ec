"""The handler of each function that the libraries' headers declare."""

from cudamagic.runtime.calls import Handler
from cudamagic.runtime.libraries.cublas import Cublas
from cudamagic.runtime.libraries.cufft import Cufft
from cudamagic.runtime.libraries.curand import Curand
from cudamagic.runtime.libraries.declarations import functions, library_of
from cudamagic.runtime.libraries.library_call import Services


def library_handlers(services: Services) -> dict[str, Handler]:
    libraries: dict[str | None, Handler] = {
        "cublas": Cublas(services),
        "cufft": Cufft(services),
        "curand": Curand(services),
    }
    return {name: libraries[library_of(name)] for name in functions()}
