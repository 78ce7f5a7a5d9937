//! The catalogue of actions. Every route that takes a token names one.

use formwork_api::words;

words! {
    /// An action named `Describe...` never shows a secret: the built-in `viewer` has them all.
    Action {
        CreateCluster = "cluster:CreateCluster",
        DescribeCluster = "cluster:DescribeCluster",
        UpdateCluster = "cluster:UpdateCluster",
        DeleteCluster = "cluster:DeleteCluster",
        InstallCluster = "cluster:InstallCluster",
        ResetCluster = "cluster:ResetCluster",
        GetCredentials = "cluster:GetCredentials",
        GetLogs = "cluster:GetLogs",
        DescribeEvents = "cluster:DescribeEvents",
        DescribeManifests = "cluster:DescribeManifests",
        UpdateManifests = "cluster:UpdateManifests",
        CreateInfraEnv = "cluster:CreateInfraEnv",
        DescribeInfraEnv = "cluster:DescribeInfraEnv",
        UpdateInfraEnv = "cluster:UpdateInfraEnv",
        DeleteInfraEnv = "cluster:DeleteInfraEnv",
        DescribeHosts = "cluster:DescribeHosts",
        UpdateHost = "cluster:UpdateHost",
        DeleteHost = "cluster:DeleteHost",
        ReportAsHost = "cluster:ReportAsHost",
        DescribeOperators = "cluster:DescribeOperators",
        UpdateOperators = "cluster:UpdateOperators",
        AttachCluster = "cluster:AttachCluster",
        DescribeMembers = "cluster:DescribeMembers",
        RecordFormation = "cluster:RecordFormation",
        SetNetworkMtu = "cluster:SetNetworkMtu",
        RemoveMember = "cluster:RemoveMember",
        MaintainCluster = "cluster:MaintainCluster",
        CreateJoinToken = "cluster:CreateJoinToken",
        ApproveJoin = "cluster:ApproveJoin",
        GetClusterPolicy = "iam:GetClusterPolicy",
        PutClusterPolicy = "iam:PutClusterPolicy",
        CreateToken = "iam:CreateToken",
        ListTokens = "iam:ListTokens",
        RevokeToken = "iam:RevokeToken",
        ListPolicies = "iam:ListPolicies",
        PutPolicy = "iam:PutPolicy",
        DeletePolicy = "iam:DeletePolicy",
        DescribeCatalog = "server:DescribeCatalog",
        UpdateCatalog = "server:UpdateCatalog",
        AdoptCluster = "server:AdoptCluster",
        GetMetrics = "server:GetMetrics",
    }
}

impl Action {
    /// Whether it is done to the server, not to a cluster or an infra-env.
    pub fn is_server_wide(self) -> bool {
        !self.as_str().starts_with("cluster:") && !matches!(self, Self::GetClusterPolicy | Self::PutClusterPolicy)
    }

    /// Whether a cluster that exists can grant it.
    pub(super) fn fits_a_cluster(self) -> bool {
        !self.is_server_wide() && self != Self::CreateCluster
    }
}
