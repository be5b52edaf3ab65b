from .enumerated import EnumeratedFamily as EnumeratedFamily
from .enumerated import EnumeratedFullFamily as EnumeratedFullFamily
from .full_covariance import FullCovarianceFamily as FullCovarianceFamily
from .full_covariance import RelaxedFullCovarianceFamily as RelaxedFullCovarianceFamily
from .moments import MomentsFamily as MomentsFamily
from .relaxed import RelaxedFamily as RelaxedFamily
