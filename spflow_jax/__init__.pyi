from .errors import SpflowError as SpflowError
from .io.clouds import read_cloud as read_cloud
from .labels.pairs import pseudo_labels as pseudo_labels
from .methods.estimation import estimate as estimate
from .types import Cloud as Cloud
