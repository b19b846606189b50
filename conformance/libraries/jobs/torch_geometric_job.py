"""Classifies graphs with four kinds of convolution, resumes each, and trains on a heterogeneous graph."""

import json

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch import nn
from torch_geometric import seed_everything
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GATConv, GCNConv, GraphConv, HeteroConv, SAGEConv, global_max_pool, global_mean_pool
from torch_geometric.utils import to_torch_csr_tensor


class Graphs(InMemoryDataset):
    processed_file_names = "graphs.pt"

    def __init__(self, root):
        super().__init__(root, pre_transform=T.ToUndirected())
        self.load(self.processed_paths[0])

    def process(self):
        graphs = [
            Data(x=torch.randn(10, 8) + 0.3 * (i % 2), edge_index=torch.randint(0, 10, (2, 20)), y=i % 2)
            for i in range(16)
        ]
        self.save([self.pre_transform(graph) for graph in graphs], self.processed_paths[0])


class Classifier(nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.first, self.second, self.head = conv(8, 16), conv(16, 16), nn.Linear(32, 2)

    def forward(self, x, edges, batch):
        x = self.second(self.first(x, edges).relu(), edges)
        return self.head(torch.cat([global_mean_pool(x, batch), global_max_pool(x, batch)], 1))


def train(conv, resume):
    model = Classifier(conv)
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    if resume:
        for part, state in zip((model, optimizer), torch.load("state.pt"), strict=True):
            part.load_state_dict(state)
    losses = []
    for batch in DataLoader(Graphs("graphs"), batch_size=4, shuffle=True):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(batch.x, batch.edge_index, batch.batch), batch.y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.save((model.state_dict(), optimizer.state_dict()), "state.pt")
    return {"losses": losses, "head": model.head.weight.norm().item()}


seed_everything(0)
results = {conv.__name__: [train(conv, False), train(conv, True)] for conv in (GCNConv, GATConv, SAGEConv, GraphConv)}

graph = Graphs("graphs")[0]
results["sparse"] = GCNConv(8, 2)(graph.x, to_torch_csr_tensor(graph.edge_index, size=10)).tolist()

shop = HeteroData()
shop["user"].x, shop["item"].x = torch.randn(12, 4), torch.randn(12, 6)
shop["user", "buys", "item"].edge_index = buys = torch.randint(0, 12, (2, 30))
shop = T.ToUndirected()(shop)
encoder = HeteroConv({kind: SAGEConv((-1, -1), 8) for kind in shop.edge_types})
with torch.no_grad():
    encoder(shop.x_dict, shop.edge_index_dict)
optimizer = torch.optim.Adam(encoder.parameters(), 1e-2)
results["links"] = []
for _ in range(5):
    optimizer.zero_grad()
    h = encoder(shop.x_dict, shop.edge_index_dict)
    margin = (h["user"][buys[0]] * (h["item"][buys[1]] - h["item"][torch.randint(0, 12, (30,))])).sum(1)
    loss = -F.logsigmoid(margin).mean()
    loss.backward()
    optimizer.step()
    results["links"].append(loss.item())
print(json.dumps(results))
